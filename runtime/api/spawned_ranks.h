#pragma once

#include <string>
#include <vector>

#include "lib/contract/settings.h"

namespace xlaunch::detail {

/// Starts `command` as the ranks of one node, and returns the job's exit code once nothing that
/// they started is left. It is the least that a job needs where the launcher is not installed.
int run_spawned_ranks(const std::vector<std::string>& command, int processes,
                      const Settings& settings);

/// Replaces this process. `command` begins with the program's path. Throws std::system_error.
[[noreturn]] void execute(std::vector<std::string> command);

}  // namespace xlaunch::detail
