#include "apps/status/overview.h"

#include <fnmatch.h>

#include <algorithm>
#include <set>
#include <utility>

#include "apps/common/runs/files.h"
#include "apps/common/runs/find_runs.h"
#include "lib/base/error.h"
#include "lib/base/text.h"
#include "lib/contract/record/attempt_files.h"

namespace xlaunch::status {
namespace fs = std::filesystem;
namespace {

bool matches(const std::string& pattern, std::string_view name) {
  return pattern == name || fnmatch(pattern.c_str(), std::string(name).c_str(), 0) == 0;
}

std::vector<std::string> names_in(const std::vector<Run>& runs, const std::string& first) {
  std::vector<std::string> names;
  std::set<std::string_view> seen;
  for (const Run& run : runs) {
    for (const Metric& metric : run.metrics) {
      if (seen.insert(metric.name).second)
        names.emplace(metric.name == first ? names.begin() : names.end(), metric.name);
    }
  }
  return names;
}

/// Leaves out the parent, if all have the same.
void name_runs(std::vector<Run>& runs) {
  const bool are_siblings = std::ranges::all_of(runs, [&](const Run& run) {
    return run.folder.parent_path() == runs.front().folder.parent_path();
  });
  for (Run& run : runs) run.name = are_siblings ? run.folder.filename() : run.folder;
}

}  // namespace

const Series* Run::series(std::string_view metric) const {
  const auto found = std::ranges::find(metrics, metric, &Metric::name);
  return found == metrics.end() ? nullptr : found->series;
}

RunState Overview::state() const {
  if (std::ranges::any_of(runs, [](const Run& run) { return run.status.is_waiting; }))
    return RunState::kRunning;
  for (const RunState state : {RunState::kRunning, RunState::kFailed, RunState::kStopped}) {
    if (std::ranges::any_of(runs, [&](const Run& run) { return run.status.state == state; }))
      return state;
  }
  return RunState::kFinished;
}

std::string why_no_run(const fs::path& folder) {
  return folder.native() + (fs::exists(folder) ? " holds no run" : " does not exist");
}

Overview Observer::look() {
  Overview overview;
  std::string compared_by;
  std::set<fs::path> seen;
  for (const fs::path& folder : folders_) {
    const FoundRuns found = find_runs(folder);
    if (found.folders.empty()) overview.not_found.push_back(folder);
    if (compared_by.empty()) compared_by = found.metric;
    overview.is_one_run = folders_.size() == 1 && !found.is_sweep;
    for (std::size_t index = 0; index < found.folders.size(); ++index) {
      if (!seen.insert(found.folders[index]).second) continue;
      overview.runs.push_back(read_run(
          found.folders[index], found.in_grid == 0 || index < found.in_grid, overview.is_one_run));
    }
  }
  name_runs(overview.runs);
  overview.metric_names = names_in(overview.runs, compared_by);
  overview.time = unix_time();
  return overview;
}

Run Observer::read_run(const fs::path& folder, bool is_in_grid, bool is_alone) {
  LogSummary& log = logs_.try_emplace(folder, most_buckets_).first->second;
  Run run{.folder = folder, .log = &log};
  bool needs_queue = false;
  SweepContext sweep{.ask_slurm = [&](const std::string& task, double submitted) {
    needs_queue = true;
    return queue_.find(task, submitted);
  }};
  // A sweep writes its process id into the file when it gets the lock.
  const fs::path lock = (fs::absolute(folder) / "../.xlaunch-lock").lexically_normal();
  if (is_in_grid && is_locked(lock)) sweep.live_since = modification_time(lock);
  try {
    run.status = read_run_status(folder, sweep, log);
    if (needs_queue && !queue_.problem().empty())
      run.status.note = "SLURM may yet run it; " + queue_.problem();
  } catch (const std::runtime_error& error) {
    if (is_alone) throw;
    run.status = {.is_state_known = false, .note = error.what()};  // the others are still of use
  }
  run.metrics = log.metrics();
  std::erase_if(run.metrics, [&](const Metric& metric) {
    return !patterns_.empty() && std::ranges::none_of(patterns_, [&](const std::string& pattern) {
      return matches(pattern, metric.name);
    });
  });
  return run;
}

void Observer::check_patterns() const {
  if (patterns_.empty()) return;
  std::vector<std::string> names;
  for (const auto& [folder, log] : logs_) {
    for (const Metric& metric : log.metrics()) names.emplace_back(metric.name);
  }
  for (const std::string& pattern : patterns_) {
    if (std::ranges::any_of(names, [&](const std::string& name) { return matches(pattern, name); }))
      continue;
    const std::string guess = did_you_mean(pattern, names);
    throw UsageError(concat("no metric is called ", quote(pattern),
                            guess.empty() ? "; without --metric, all are listed" : guess));
  }
}

}  // namespace xlaunch::status
