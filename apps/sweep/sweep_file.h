#pragma once

#include <filesystem>

#include "apps/sweep/axes.h"

namespace xlaunch::sweep {

struct SweepFile {
  std::map<std::string, FlagValue> options;  // by the name of the flag that means the same
  std::vector<std::string> program;
  std::vector<Axis> axes;
};

/// Throws UsageError with the file and the line.
SweepFile read_sweep_file(const std::filesystem::path& path);

}  // namespace xlaunch::sweep
