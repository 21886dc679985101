#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace xlaunch {

struct FoundRuns {
  /// Whether the runs are the folder's children, and not the folder itself.
  bool is_sweep = false;
  /// A sweep's grid comes first, in its order; the folders of runs that have not begun do not
  /// exist.
  std::vector<std::filesystem::path> folders;
  std::size_t in_grid = 0;  // how many of them belong to the sweep as it was last started
  std::string metric;       // by which that sweep compares its runs
};

/// Whether it has a log, a record, checkpoints or a sweep's files for one run.
bool is_run_folder(const std::filesystem::path& folder);

/// For a run with no record: whether a rank holds the lock on its log or its checkpoints.
bool has_locked_files(const std::filesystem::path& folder);

/// The folder itself if it is a run, or else the runs directly inside it; none if it is missing.
/// Throws UsageError for a URL, and for a folder that cannot be read.
FoundRuns find_runs(const std::filesystem::path& folder);

/// Notes a sweep's runs in its folder, for `find_runs`.
void write_grid(const std::filesystem::path& folder, const std::vector<std::string>& names,
                const std::string& metric);

}  // namespace xlaunch
