#pragma once

#include <torch/optim/optimizer.h>

#include "xlaunch/optimizer.h"

// Access to the state of libtorch's optimizers and schedulers, for checkpoints.
namespace xlaunch::detail {

/// A stock element-wise optimizer's state, in the form that a user's exposes. Null for any other.
std::unique_ptr<Elementwise> stock_state(torch::optim::Optimizer& optimizer);

/// Any other optimizer is saved whole by its own `save`, if it has one.
bool can_archive(const torch::optim::Optimizer& optimizer);
std::string to_archive(const torch::optim::Optimizer& optimizer);
void from_archive(torch::optim::Optimizer& optimizer, const std::string& bytes, c10::Device device);

/// A tensor of the state for this parameter that has another shape or type, if any.
at::Tensor mismatched_state(torch::optim::Optimizer& optimizer, const at::Tensor& parameter);

/// Moves the state of any of those kinds to the device.
void move_state(torch::optim::Optimizer& optimizer, c10::Device device);

/// By group. Empty if the optimizer's options have no learning rate.
std::vector<double> learning_rates(const torch::optim::Optimizer& optimizer);
void set_learning_rates(torch::optim::Optimizer& optimizer, const std::vector<double>& rates);

unsigned& steps_of(torch::optim::LRScheduler& scheduler);

/// All that changes in a plateau scheduler.
struct PlateauState {
  float& best;
  int& bad_epochs;
  int& cooldown_left;
  int& epoch;
};
PlateauState state_of(torch::optim::ReduceLROnPlateauScheduler& scheduler);

}  // namespace xlaunch::detail
