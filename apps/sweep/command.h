#pragma once

#include <string>
#include <vector>

namespace xlaunch {

/// `xlaunch sweep`. Takes the words after "sweep" and returns the exit code; throws UsageError and
/// ProgramError.
int sweep_command(const std::vector<std::string>& arguments);

}  // namespace xlaunch
