#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "lib/base/environment.h"

namespace xlaunch::slurm {

struct ToolResult {
  bool succeeded = false;
  std::string output;
  std::string errors;
};

/// Runs a program from PATH to its end. Throws ProgramError when it cannot be started.
ToolResult run_tool(const std::vector<std::string>& argv, const Environment& environment,
                    std::string_view input = "");

}  // namespace xlaunch::slurm
