#pragma once

#include <string>
#include <vector>

namespace xlaunch {

/// `xlaunch run`. Takes the words after "run" and returns the exit code; throws UsageError and
/// ProgramError.
int run_command(const std::vector<std::string>& arguments);

}  // namespace xlaunch
