#pragma once

#include <string>
#include <vector>

namespace xlaunch {

/// `xlaunch doctor`. Takes the words after "doctor", and returns 1 if there is something to fix.
/// Throws UsageError.
int doctor_command(const std::vector<std::string>& arguments);

}  // namespace xlaunch
