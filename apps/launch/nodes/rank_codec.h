#pragma once

#include <string>
#include <vector>

#include "apps/launch/supervise/outcome.h"

// The wire format of a node's rank outcomes.
namespace xlaunch {

std::string encode_ranks(const std::vector<RankOutcome>& ranks);

/// Moves their times by `clock_offset_ns`, as the nodes' clocks differ. Throws ProtocolError.
std::vector<RankOutcome> decode_ranks(std::string_view bytes, std::int64_t clock_offset_ns);

}  // namespace xlaunch
