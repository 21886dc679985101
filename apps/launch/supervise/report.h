#pragma once

#include <string>
#include <vector>

#include "apps/launch/supervise/outcome.h"

namespace xlaunch {

/// What went wrong in one attempt, in lines for Console::say; empty if nothing did.
std::string describe_outcome(const std::vector<RankOutcome>& ranks);

/// The ranks that needed SIGKILL or outlived it; empty if none did.
std::string describe_kills(const std::vector<RankOutcome>& ranks);

/// For an attempt that ends with kExitPreempted.
std::string describe_preemption(const std::vector<RankOutcome>& ranks);

/// "rank 1" or "ranks 0, 2".
std::string name_ranks(const std::vector<int>& numbers);
/// "rank 1 (node2, pid 77)".
std::string identify(const RankOutcome& rank);
/// Adds the start of the rank's exception, if it has one.
void quote_exception(const RankOutcome& rank, std::vector<std::string>& lines);
/// Adds the heading and the rank's last lines, if it wrote any.
void quote_last_lines(const RankOutcome& rank, std::string_view heading,
                      std::vector<std::string>& lines);

/// The last lines of a stream as a terminal would have left them, without blank ones.
std::vector<std::string> last_lines_of(std::string_view text, std::size_t count);

}  // namespace xlaunch
