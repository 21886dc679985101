#pragma once

#include <string>
#include <vector>

#include "apps/launch/outcome.h"

namespace xlaunch {

/// What went wrong in one attempt on this node, in lines for Console::say; empty if nothing did.
std::string describe_outcome(const std::vector<RankOutcome>& ranks, std::string_view host,
                             bool has_other_nodes);

/// The last lines of a stream as a terminal would have left them, without blank ones.
std::vector<std::string> last_lines_of(std::string_view text, std::size_t count);

}  // namespace xlaunch
