#include "apps/track/observation.h"

#include "apps/common/runs/files.h"
#include "apps/common/runs/find_runs.h"
#include "apps/common/runs/run_folder.h"
#include "lib/base/error.h"

namespace xlaunch::track {
namespace {

/// Where squeue does not answer, a task counts as queued until it leaves an exit code.
Observation ask_slurm(const sweep::RunFolder& folder, const std::string& task,
                      slurm::QueueCache& queue) {
  const std::optional<int> exit_code = folder.exit_code();
  if (exit_code && exit_code != kExitPreempted) return {};  // a task that has saved is requeued
  const double submitted = modification_time(folder.exit_file());
  const bool is_shown = queue.find(task, submitted).has_value();
  if (queue.problem().empty()) return {.is_queued = is_shown || !queue.covers(submitted)};
  return {.is_queued = is_shown || !exit_code, .has_no_queue = true};
}

}  // namespace

bool is_sweep_running(const std::filesystem::path& sweep_folder) {
  return is_locked(sweep_folder / ".xlaunch-lock");
}

Observation observe(const std::filesystem::path& folder, slurm::QueueCache& queue) {
  // First, as a sweep or a task notes the exit code before it ends, and a program its record
  // before that.
  const bool has_live_sweep = is_sweep_running(folder / "..");
  const sweep::RunFolder of_sweep(folder);
  const auto begun = of_sweep.record();
  Observation seen;
  if (begun && !begun->slurm_task.empty()) seen = ask_slurm(of_sweep, begun->slurm_task, queue);
  const std::optional<int> exit_code = of_sweep.exit_code();

  seen.attempts = read_attempts(folder);
  if (!seen.attempts.empty()) {
    seen.state = seen.attempts.back().state;
    if (seen.has_no_queue && seen.state == RunState::kFailed) seen.is_queued = false;
  } else if (has_locked_files(folder)) {
    seen.state = RunState::kRunning;
  } else if (exit_code) {
    seen.state = state_after(*exit_code);
  } else if (begun) {
    seen.state = has_live_sweep || seen.is_queued ? RunState::kRunning : RunState::kStopped;
  }
  return seen;
}

}  // namespace xlaunch::track
