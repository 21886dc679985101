#pragma once

#include <filesystem>
#include <vector>

namespace xlaunch {

/// The checkpoints that a path on the command line stands for.
struct Selection {
  std::vector<std::filesystem::path> checkpoints;  // newest first; never empty
  bool is_folder = false;                          // or else the path named one checkpoint
};

/// Throws UsageError if there is none.
Selection select_checkpoints(const std::filesystem::path& path);

}  // namespace xlaunch
