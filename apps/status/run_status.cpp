#include "apps/status/run_status.h"

#include <algorithm>
#include <cmath>

#include "apps/common/runs/files.h"
#include "apps/common/runs/find_runs.h"
#include "apps/common/runs/run_folder.h"
#include "apps/common/slurm/queue_cache.h"
#include "lib/base/error.h"
#include "lib/base/text.h"
#include "lib/checkpoint/listing.h"
#include "lib/contract/record/attempt_files.h"

namespace xlaunch::status {
namespace fs = std::filesystem;
namespace {

void take_attempts(const std::vector<AttemptRecord>& attempts, RunStatus& run) {
  for (const AttemptRecord& attempt : attempts) {
    run.state = attempt.state;
    run.exit_code = attempt.state == RunState::kRunning ? std::nullopt : attempt.exit_code;
    if (!attempt.hosts.empty()) run.hosts = attempt.hosts;
    if (attempt.total_updates > 0) run.total_steps = attempt.total_updates;
    if (attempt.state == RunState::kFailed ||
        (attempt.state == RunState::kRunning && !attempt.failure.empty()))  // about to restart
      run.last_failure = {attempt.failure, attempt.end_time};
  }
  run.restarts = attempts.size() - 1;
}

void take_exit_code(const sweep::RunFolder& folder, int code, RunStatus& run) {
  const bool has_report = run.state == RunState::kFailed && run.exit_code == code;
  run.exit_code = code;
  run.state = state_after(code);
  if (run.state == RunState::kFailed && !has_report)
    run.last_failure = {join(folder.last_lines(), "\n"), modification_time(folder.exit_file())};
}

/// A sweep empties a run's exit file when it starts the run, and fills it at the end. That also
/// covers programs that keep no record, and those that fail before they open their log.
void take_sweep_files(const sweep::RunFolder& folder, const AttemptRecord* attempt,
                      const SweepContext& sweep, RunStatus& run) {
  const double changed = modification_time(folder.exit_file());
  const std::optional<int> code = folder.exit_code();
  const bool is_attempt_newer = attempt != nullptr && attempt->start_time > changed;
  if (code && !is_attempt_newer) take_exit_code(folder, *code, run);
  if (code == 0) return;

  const auto record = folder.record();
  const std::string task = record ? record->slurm_task : "";
  std::optional<bool> is_started = task.empty() ? std::nullopt : sweep.ask_slurm(task, changed);
  // A task that has saved is requeued.
  if (is_started && (code || is_attempt_newer) && run.state == RunState::kStopped)
    is_started = false;
  if (!is_started && sweep.live_since) {
    const bool is_its_own = changed >= *sweep.live_since;
    if (is_its_own && task.empty()) {
      is_started = true;
    } else if (!is_its_own || (!code && unix_time() < changed + slurm::kSecondsToSubmit)) {
      is_started = false;
    }
  }
  run.is_waiting = is_started == false;
  if (code || is_attempt_newer) return;
  if (is_started == true) {
    run.state = RunState::kRunning;
    run.exit_code.reset();
  } else if (attempt == nullptr && !run.is_waiting) {
    run.note = task.empty() ? "It was stopped or killed before it could leave an exit code."
                            : "It has left no exit code, and squeue does not show it here.";
  }
}

void find_state(const fs::path& path, const std::vector<AttemptRecord>& attempts,
                const SweepContext& sweep, RunStatus& run) {
  if (!attempts.empty()) {
    take_attempts(attempts, run);
  } else if (has_locked_files(path)) {
    run.state = RunState::kRunning;
  }
  if (run.state == RunState::kRunning) return;
  if (const sweep::RunFolder folder(path); fs::exists(folder.exit_file())) {
    take_sweep_files(folder, attempts.empty() ? nullptr : &attempts.back(), sweep, run);
  } else if (!is_run_folder(path)) {
    run.has_begun = false;
    run.is_waiting = sweep.live_since.has_value();
  } else if (attempts.empty()) {
    run.is_state_known = false;
    run.note = "No process is known to write this log, and no record says how it ended.";
  }
}

Checkpoints find_checkpoints(const fs::path& folder, const std::vector<AttemptRecord>& attempts) {
  Checkpoints found;
  for (const AttemptRecord& attempt : attempts) {
    if (attempt.checkpoints.empty()) continue;
    const std::string location =
        store::is_url(attempt.checkpoints)
            ? attempt.checkpoints
            : (fs::path(attempt.working_folder) / attempt.checkpoints).string();
    if (location != found.location) found = {location, {}};
    if (attempt.saved_step) found.steps = {*attempt.saved_step};
  }
  if (store::is_url(found.location)) return found;
  // The run may have been moved, or be mounted elsewhere on this machine.
  const fs::path name = (fs::path(found.location) / "").parent_path().filename();
  const fs::path inside = folder / (found.location.empty() ? "checkpoints" : name);
  const Checkpoints recorded = found;
  for (const fs::path& place : {inside, fs::path(recorded.location)}) {
    if (access((place / ".").c_str(), R_OK) != 0 || place.empty()) continue;
    found = {place, {}};
    for (const store::Entry& entry : store::list_checkpoints(*store::make_local_store(), place))
      found.steps.push_back(entry.step);
    // Else it may be another folder with that name, such as an earlier run's.
    const bool has_saved_step =
        !recorded.steps.empty() && std::ranges::count(found.steps, recorded.steps.front()) > 0;
    if (std::error_code missing;
        has_saved_step || fs::equivalent(place, recorded.location, missing))
      break;
  }
  return found;
}

void measure_progress(const LogSummary& log, const AttemptRecord* attempt, RunStatus& run) {
  run.step = log.step();
  run.steps_per_second = log.rate().measure(attempt == nullptr ? 0 : attempt->start_time);
  if (attempt == nullptr) return;
  if (run.state == RunState::kRunning && attempt->end_time) {
    run.note = "Its launcher is restarting it.";
    run.steps_per_second.reset();
  }
  // Until its first line, a resumed run leaves the lines from after its checkpoint in the log.
  if (run.state == RunState::kRunning && attempt->run_id.empty() && log.lines() > 0) {
    run.note = "It is starting, and the metrics are still those of an earlier attempt.";
    if (attempt->first_step > 0) run.step = attempt->first_step;
  }
  run.step = std::max({run.step, attempt->first_step, attempt->saved_step.value_or(0)});
  if (run.state != RunState::kRunning || !run.steps_per_second || !run.total_steps) return;
  const double left = static_cast<double>(*run.total_steps - run.step) / *run.steps_per_second;
  if (left >= 0 && std::isfinite(left)) run.seconds_left = left;
}

}  // namespace

RunStatus read_run_status(const fs::path& folder, const SweepContext& sweep, LogSummary& log) {
  RunStatus run;
  const std::vector<AttemptRecord> attempts = read_attempts(folder);
  find_state(folder, attempts, sweep, run);
  // After the state, so that a run which has ended is shown with its last line.
  log.update(folder / kMetricsFileName);
  run.checkpoints = find_checkpoints(folder, attempts);
  measure_progress(log, attempts.empty() ? nullptr : &attempts.back(), run);
  if (log.lines() == 0 && !run.checkpoints.steps.empty()) run.step = run.checkpoints.steps.front();
  return run;
}

}  // namespace xlaunch::status
