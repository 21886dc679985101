#include "apps/track/observation.h"

#include "apps/common/runs/files.h"
#include "apps/common/runs/metrics_line.h"
#include "apps/common/runs/run_folder.h"
#include "lib/base/error.h"

namespace xlaunch::track {
namespace {

RunState state_after(int exit_code) {
  if (exit_code == 0) return RunState::kFinished;
  return exit_code == kExitPreempted ? RunState::kStopped : RunState::kFailed;
}

}  // namespace

bool is_sweep_running(const std::filesystem::path& sweep_folder) {
  return is_locked(sweep_folder / ".xlaunch-lock");
}

Observation observe(const std::filesystem::path& folder) {
  // First, as a sweep notes the exit code before it ends, and a program its record before that.
  const bool has_live_sweep = is_sweep_running(folder / "..");
  const sweep::RunFolder of_sweep(folder);
  const auto begun = of_sweep.record();
  const std::optional<int> exit_code = of_sweep.exit_code();
  const bool is_submitted = begun && !begun->slurm_task.empty() && !exit_code;

  Observation seen{.attempts = read_attempts(folder)};
  if (!seen.attempts.empty()) {
    seen.state = seen.attempts.back().state;
    seen.is_queued = is_submitted && seen.state != RunState::kFailed;
  } else if (is_locked(folder / kMetricsFileName)) {
    seen.state = RunState::kRunning;
  } else if (exit_code) {
    seen.state = state_after(*exit_code);
  } else if (begun) {
    seen.state = has_live_sweep || is_submitted ? RunState::kRunning : RunState::kStopped;
  }
  return seen;
}

}  // namespace xlaunch::track
