#include "apps/common/runs/find_runs.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <set>

#include "apps/common/runs/files.h"
#include "apps/common/runs/metrics_line.h"
#include "apps/common/runs/record.h"
#include "lib/base/atomic_file.h"
#include "lib/base/error.h"
#include "lib/base/json.h"
#include "lib/base/text.h"
#include "lib/base/utf8.h"

namespace xlaunch {
namespace fs = std::filesystem;
namespace {

constexpr std::string_view kGridName = ".xlaunch-grid.json";
constexpr std::string_view kCheckpointsLock = "checkpoints/.xlaunch-lock";

FoundRuns read_grid(const fs::path& folder) {
  FoundRuns found{.is_sweep = true};
  const fs::path path = folder / kGridName;
  if (!fs::is_regular_file(path)) return found;
  try {
    const json::Value grid = json::parse(concat(std::ifstream(path).rdbuf()));
    found.metric = json::member(grid, "metric").get<std::string>();
    for (const std::string& name : json::member(grid, "runs").get<std::vector<std::string>>())
      found.folders.push_back(folder / fs::path(name).filename());
  } catch (const json::Error& error) {
    throw UsageError(concat(path.string(), " cannot be read (", error.what(),
                            "); delete it, and the sweep writes it when it is next started"));
  }
  found.in_grid = found.folders.size();
  return found;
}

}  // namespace

bool is_run_folder(const fs::path& folder) {
  std::error_code unreadable;
  if (!fs::is_directory(folder, unreadable)) return false;
  if (fs::is_regular_file(folder / kMetricsFileName, unreadable) ||
      fs::exists(folder / "xlaunch.exit", unreadable) ||
      fs::exists(folder / kCheckpointsLock, unreadable))
    return true;
  return access(folder.c_str(), X_OK) == 0 && !read_attempts(folder).empty();
}

bool has_locked_files(const fs::path& folder) {
  return is_locked(folder / kMetricsFileName) || is_locked(folder / kCheckpointsLock);
}

FoundRuns find_runs(const fs::path& folder) {
  require_local_path(folder);
  try {
    if (!fs::is_directory(folder)) return {};
    FoundRuns found = read_grid(folder);
    if (found.folders.empty() && is_run_folder(folder)) return {.folders = {folder}};
    std::set<fs::path> others(fs::directory_iterator{folder}, fs::directory_iterator{});
    for (const fs::path& run : found.folders) others.erase(run);
    std::ranges::copy_if(others, std::back_inserter(found.folders), is_run_folder);
    return found;
  } catch (const fs::filesystem_error& error) {
    throw UsageError(concat("cannot read ", folder.string(), ": ", error.code().message()));
  }
}

void write_grid(const fs::path& folder, const std::vector<std::string>& names,
                const std::string& metric) {
  replace_file(folder / kGridName,
               json::write(json::Object{{"runs", names}, {"metric", repair_utf8(metric)}}) + '\n');
}

}  // namespace xlaunch
