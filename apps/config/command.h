#pragma once

#include <string>
#include <vector>

namespace xlaunch {

/// `xlaunch config`. Takes the words after "config" and returns the exit code; throws UsageError.
int config_command(const std::vector<std::string>& arguments);

}  // namespace xlaunch
