#pragma once

#include <string>
#include <vector>

namespace xlaunch {

/// `xlaunch slurm`. Takes the words after "slurm" and returns the exit code; throws UsageError and
/// ProgramError.
int slurm_command(const std::vector<std::string>& arguments);

}  // namespace xlaunch
