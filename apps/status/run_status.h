#pragma once

#include <functional>

#include "apps/common/runs/record.h"
#include "apps/status/log_summary.h"

namespace xlaunch::status {

/// What is known of the sweep that a run may belong to.
struct SweepContext {
  /// When the `xlaunch sweep` that is now at work on this run was started.
  std::optional<double> live_since;
  /// Whether that task runs, or nothing if it is not in SLURM's queue.
  std::function<std::optional<bool>(const std::string& task, double submitted)> ask_slurm;
};

struct Failure {
  std::string report;
  std::optional<double> time;
};

struct Checkpoints {
  std::string location;
  std::vector<std::int64_t> steps;  // newest first; only that one unless the folder can be listed
};

/// All that a run's folder tells.
struct RunStatus {
  RunState state = RunState::kStopped;
  bool is_state_known = true;
  bool has_begun = true;
  bool is_waiting = false;  // a sweep or SLURM is going to start it
  std::optional<int> exit_code;
  std::string note;

  std::int64_t step = 0;
  std::optional<std::int64_t> total_steps;
  std::optional<double> steps_per_second;
  std::optional<double> seconds_left;

  std::vector<AttemptRecord::Host> hosts;
  Checkpoints checkpoints;
  std::size_t restarts = 0;
  std::optional<Failure> last_failure;
};

/// Also brings the log's summary up to date. Throws UsageError.
RunStatus read_run_status(const std::filesystem::path& folder, const SweepContext& sweep,
                          LogSummary& log);

}  // namespace xlaunch::status
