#pragma once

#include <string>
#include <vector>

namespace xlaunch {

/// `xlaunch checkpoint`. Takes the words after "checkpoint" and returns the exit code; throws
/// UsageError.
int checkpoint_command(const std::vector<std::string>& arguments);

}  // namespace xlaunch
