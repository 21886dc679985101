#pragma once

#include <string>
#include <vector>

// Each takes the words after its name, and returns the exit code or throws.
namespace xlaunch {

using CommandFunction = int (*)(const std::vector<std::string>& arguments);

int checkpoint_command(const std::vector<std::string>& arguments);
int config_command(const std::vector<std::string>& arguments);
int run_command(const std::vector<std::string>& arguments);
int slurm_command(const std::vector<std::string>& arguments);
int status_command(const std::vector<std::string>& arguments);
int sweep_command(const std::vector<std::string>& arguments);
int track_command(const std::vector<std::string>& arguments);
/// To run a job, this process becomes the Python driver.
int ray_command(const std::vector<std::string>& arguments);
/// Returns 1 if there is something to fix. `run` starts the probe.
int doctor_command(const std::vector<std::string>& arguments, CommandFunction run);
/// `xlaunch --complete WORD...`, for the shells: prints what the last word could become, as lines
/// of a candidate, a tab and a description, from the `--help` texts that `dispatch` prints. With no
/// lines, the shell offers files.
int complete_command(const std::vector<std::string>& words, CommandFunction dispatch);

}  // namespace xlaunch
