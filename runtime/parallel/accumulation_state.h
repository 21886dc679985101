#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "runtime/parallel/bucket.h"
#include "runtime/parallel/gradient_watcher.h"

namespace xlaunch::detail {

/// The gradients that have been accumulated for one optimizer's next update.
struct AccumulationState {
  std::vector<Parameter*> parameters;
  std::shared_ptr<GradientWatcher> watcher;  // null without a prepared optimizer

  std::int64_t steps = 0;    // calls of step() that made no update, since the last that did
  bool is_spent = false;     // an update has used the gradients
  bool was_reached = false;  // by a backward pass since the last step()

  bool holds_earlier_steps = false;  // it held gradients when a save was last considered
  bool spans_steps = false;          // that was so at its last update

  // For losses that come with counts, the gradients held are sum(count * gradient) / divisor.
  std::optional<bool> is_counted;
  double divisor = 0;
  double count = 0;
  /// Of a loss that missed these parameters on this rank. It counts as part of this optimizer's
  /// batch, unless one that reaches them follows before step().
  double missed_count = 0;

  /// Drops the gradients and the counts.
  void clear();
  /// The same, in the middle of an update too.
  void restart();
  void forget_counts();
  /// Drops gradients that are spent or that the program has reset. Throws for other edits.
  void notice_edits();
  /// Notes a backward pass; `is_ours` if it is known to be meant for this optimizer.
  void note_backward(std::optional<double> loss_count, bool reaches, bool is_ours);
  void note_step(bool updated);
  /// Rescales what is held.
  void set_divisor(double new_divisor);
};

}  // namespace xlaunch::detail
