#pragma once

#include <string>
#include <vector>

#include "apps/launch/supervise/outcome.h"

// These take snapshots of all the job's ranks, and give lines for Console::say.
namespace xlaunch {

/// It is in a collective, and nothing else is wrong with it.
bool only_waits(const RankOutcome& rank);

/// Who waits where, and for whom.
std::string describe_hang(const std::vector<RankOutcome>& ranks);
std::string warn_of_hang(const std::vector<RankOutcome>& ranks, std::string_view seconds,
                         std::string_view timeout);
std::string announce_hang(const std::vector<RankOutcome>& ranks, std::string_view timeout);

/// Each stack once, with its ranks, and the late ones' first; empty if none has a stack.
std::string describe_stacks(const std::vector<RankOutcome>& ranks);

/// Names `early_exits`, which exited with 0, as the cause.
std::string describe_early_exit(const std::vector<RankOutcome>& ranks,
                                const std::vector<int>& early_exits);

}  // namespace xlaunch
