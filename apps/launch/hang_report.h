#pragma once

#include <string>
#include <vector>

#include "apps/launch/outcome.h"

// Both take snapshots of this node's ranks, and give lines for Console::say.
namespace xlaunch {

/// Who waits where, and for whom.
std::string describe_hang(const std::vector<RankOutcome>& ranks, std::string_view host,
                          bool has_other_nodes);

/// Names `leavers`, which exited with 0, as the cause.
std::string describe_early_exit(const std::vector<RankOutcome>& ranks,
                                const std::vector<int>& leavers, std::string_view host);

}  // namespace xlaunch
