#include "runtime/optim/learning_rates.h"

#include <torch/optim/schedulers/lr_scheduler.h>

#include "runtime/torch_compat/optimizer_state.h"

namespace xlaunch::detail {

LearningRates::LearningRates(torch::optim::Optimizer& optimizer)
    : given(learning_rates(optimizer)), optimizer_(optimizer) {}

void LearningRates::set_schedule(Schedule schedule, std::int64_t applied_updates) {
  scheduler = nullptr;
  advance_ = [this, schedule = std::move(schedule)](std::int64_t updates) {
    scale(schedule(updates));
  };
  // A rate that the program has just set is the new schedule's base rate.
  const auto rates = learning_rates(optimizer_);
  for (std::size_t group = 0; group < std::min(rates.size(), scheduled.size()); ++group) {
    const bool is_as_loaded = group < loaded.size() && rates[group] == loaded[group];
    if (rates[group] != scheduled[group] && !is_as_loaded)
      base.at(group) = scheduled[group] = rates[group];
  }
  advance_(applied_updates);
}

void LearningRates::set_scheduler(torch::optim::LRScheduler& stock_scheduler) {
  scheduler = &stock_scheduler;
  if (const auto steps = std::exchange(saved_scheduler_steps_, std::nullopt))
    steps_of(*scheduler) = *steps;
  advance_ = [this](std::int64_t /*updates*/) { scheduler->step(); };
}

void LearningRates::restore_scheduler_steps(unsigned steps) {
  if (scheduler == nullptr) {
    saved_scheduler_steps_ = steps;
  } else {
    steps_of(*scheduler) = steps;
  }
}

void LearningRates::advance(std::int64_t applied_updates) const {
  if (advance_) advance_(applied_updates);
}

void LearningRates::undo(const std::vector<double>& before, const std::vector<double>& after) {
  auto rates = learning_rates(optimizer_);
  for (std::size_t group = 0; group < std::min(rates.size(), after.size()); ++group) {
    if (rates[group] != after[group]) continue;
    rates[group] = before[group];
    if (group < scheduled.size()) scheduled[group] = before[group];
  }
  set_learning_rates(optimizer_, rates);
}

void LearningRates::scale(double factor) {
  loaded.clear();
  auto& groups = optimizer_.param_groups();
  for (std::size_t group = 0; group < groups.size(); ++group) {
    auto& options = groups[group].options();
    const double rate = options.get_lr();
    if (group >= base.size()) base.push_back(rate);
    if (group >= scheduled.size()) scheduled.push_back(rate);
    double& last = scheduled[group];
    if (rate != last) base[group] = last == 0 ? rate : base[group] * (rate / last);
    options.set_lr(base[group] * factor);
    last = options.get_lr();  // which options of the user's may have rounded
  }
}

}  // namespace xlaunch::detail
