#pragma once

#include <optional>

#include "apps/common/slurm/queue.h"

namespace xlaunch::slurm {

/// A sweep records a run this long, at most, before sbatch has queued it.
inline constexpr double kSecondsToSubmit = 10;

/// For a command that polls: it asks squeue seldom, as slurmctld serves a whole cluster.
class QueueCache {
 public:
  /// Whether the task has started, or nothing if squeue does not show it. `submitted` is when the
  /// sweep recorded it, in seconds since 1970.
  std::optional<bool> find(const std::string& task, double submitted);

  /// Why the last call of squeue failed, if it did. Not every machine that sees a folder has SLURM.
  [[nodiscard]] const std::string& problem() const { return problem_; }
  /// Whether the last call came late enough to show a task that was submitted then.
  [[nodiscard]] bool covers(double submitted) const {
    return time_ >= submitted + kSecondsToSubmit;
  }

 private:
  Queue queue_;
  double time_ = 0;
  std::string problem_;
};

}  // namespace xlaunch::slurm
