#pragma once

#include <torch/optim/optimizer.h>

#include "xlaunch/optimizer.h"

namespace xlaunch::detail {

/// An optimizer's learning rates, by group, under its schedule. A rate that anything else changes
/// scales the rest of the schedule to match.
class LearningRates {
 public:
  explicit LearningRates(torch::optim::Optimizer& optimizer);

  void set_schedule(Schedule schedule, std::int64_t applied_updates);
  void set_scheduler(torch::optim::LRScheduler& stock_scheduler);
  [[nodiscard]] bool has_schedule() const { return advance_ != nullptr; }

  void advance(std::int64_t applied_updates) const;
  /// Undoes an `advance` from `before` to `after`. Rates that the program has set since stay.
  void undo(const std::vector<double>& before, const std::vector<double>& after);
  /// From a checkpoint, which may be loaded before the scheduler is set, or after.
  void restore_scheduler_steps(unsigned steps);

  std::vector<double> given;  // when the optimizer was prepared
  std::vector<double> base;
  std::vector<double> scheduled;  // as the schedule left them
  std::vector<double> loaded;     // from a checkpoint, since then
  torch::optim::LRScheduler* scheduler = nullptr;

 private:
  /// Sets the rates to the base rates times this.
  void scale(double factor);

  torch::optim::Optimizer& optimizer_;
  std::function<void(std::int64_t)> advance_;
  std::optional<unsigned> saved_scheduler_steps_;
};

}  // namespace xlaunch::detail
