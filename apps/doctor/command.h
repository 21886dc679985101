#pragma once

#include <string>
#include <vector>

namespace xlaunch {

using RunCommand = int (*)(const std::vector<std::string>& arguments);

/// `xlaunch doctor`. Takes the words after "doctor", and returns 1 if there is something to fix.
/// `run` is `xlaunch run`, which starts the probe. Throws UsageError.
int doctor_command(const std::vector<std::string>& arguments, RunCommand run);

}  // namespace xlaunch
