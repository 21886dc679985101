#pragma once

#include <string>
#include <vector>

namespace xlaunch {

/// `xlaunch ray`. Takes the words after "ray". To run a job, this process becomes the Python
/// driver. Throws UsageError and ProgramError.
int ray_command(const std::vector<std::string>& arguments);

}  // namespace xlaunch
