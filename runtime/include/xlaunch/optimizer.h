#pragma once

#include <ATen/core/Tensor.h>

#include <map>
#include <memory>
#include <optional>

#include "xlaunch/schedule.h"

namespace torch::optim {
class LRScheduler;
class Optimizer;
class ReduceLROnPlateauScheduler;
}  // namespace torch::optim

namespace xlaunch {

namespace detail {
struct Job;
struct UpdateState;

/// A number, or a tensor of one element.
template <typename T>
concept Count = std::is_arithmetic_v<T> || std::is_same_v<T, at::Tensor>;
/// Waits for a GPU that holds it.
double as_number(const at::Tensor& value);
template <typename T>
  requires std::is_arithmetic_v<T>
double as_number(T value) {
  return static_cast<double>(value);
}
}  // namespace detail

/// What an optimizer keeps for one parameter.
struct ParameterState {
  std::map<std::string, at::Tensor> tensors;  // each in the parameter's shape
  std::map<std::string, double> numbers;      // such as a count of steps
};

/// A second base class for an optimizer of your own. It promises that each element's update depends
/// only on that element's value, gradient and state, and that state is created in `step`. Such an
/// optimizer can be sharded: it then sees flat pieces in place of the parameters.
class Elementwise {
 public:
  virtual ~Elementwise() = default;
  /// For checkpoints, with a tensor from `param_groups()`. The state may be empty.
  [[nodiscard]] virtual ParameterState state_of(const at::Tensor& parameter) const = 0;
  virtual void set_state(const at::Tensor& parameter, const ParameterState& state) = 0;
};

struct BackwardOptions {
  /// How many items (tokens, say) the loss is the mean of on this rank. The update then follows the
  /// mean over all the items of all ranks and micro-batches. By default a loss is weighted by the
  /// samples in the loader's batch, or equally where there is no loader. It need not be whole: with
  /// class weights, it is their sum.
  std::optional<double> count;
  bool retain_graph = false;
};

/// A `torch::optim` optimizer that updates when an update is due. Copies share their state. The
/// optimizer that it was prepared from must outlive it, and is not to be stepped directly.
class Optimizer {
 public:
  Optimizer(const std::shared_ptr<detail::Job>& job, torch::optim::Optimizer& optimizer);

  /// Like `Runtime::backward`, but only this optimizer's parameters receive gradients.
  void backward(const at::Tensor& loss, const BackwardOptions& options = {}) const;
  void backward(const at::Tensor& loss, std::int64_t count) const {
    backward(loss, {.count = count});
  }
  template <detail::Count T>
  void backward(const at::Tensor& loss, const T& count) const {
    backward(loss, {.count = detail::as_number(count)});
  }

  /// Call it after every micro-batch. At the last of an update it clips, updates and advances the
  /// schedule. An update uses its gradients up: the next backward pass starts from zero.
  void step() const;
  /// For LBFGS: the closure calls `backward` and returns this rank's loss. Returns the global loss.
  at::Tensor step(const std::function<at::Tensor()>& closure) const;
  /// Does nothing while an update is still being accumulated.
  void zero_grad() const;

  /// Clips the update's gradient, and returns its global norm from before. Until the update is due
  /// these do nothing, and the norm is an undefined tensor. Collective.
  at::Tensor clip_grad_norm(double max_norm) const;
  void clip_grad_value(double max_value) const;

  /// Sets the learning rates now and after every update that is not skipped. Any other change of a
  /// rate scales the rest of the schedule to match.
  void set_schedule(Schedule schedule) const;
  /// Steps one of libtorch's schedulers at those times. It must last as long as training. In fp16,
  /// each update then waits for the GPU.
  void set_schedule(torch::optim::LRScheduler& scheduler) const;

  /// Whether the next `step()` makes an update.
  [[nodiscard]] bool update_is_due() const;
  /// Updates so far, including those skipped.
  [[nodiscard]] std::int64_t updates() const;
  /// Updates skipped because fp16 overflowed. In fp16 this, `learning_rate` and `->` wait for the
  /// GPU to finish the last update.
  [[nodiscard]] std::int64_t skipped_updates() const;
  [[nodiscard]] double learning_rate(std::size_t group = 0) const;
  /// Whether updates take libtorch's fused kernels, as Adam, AdamW and SGD do.
  [[nodiscard]] bool is_fused() const;

  /// The optimizer that it was prepared from, for its `param_groups()`.
  torch::optim::Optimizer* operator->() const;

 private:
  friend class Checkpoints;
  std::shared_ptr<detail::Job> job_;
  std::shared_ptr<detail::UpdateState> state_;
};

/// A `ReduceLROnPlateauScheduler` that sees the same metric on every rank, and that checkpoints can
/// hold. The scheduler that it was prepared from must outlive it.
class PlateauScheduler {
 public:
  PlateauScheduler(std::shared_ptr<detail::Job> job,
                   torch::optim::ReduceLROnPlateauScheduler& scheduler);

  /// Steps it with the mean of the ranks' metrics, each weighted by its count, and returns that
  /// mean. Collective.
  template <detail::Count Value, detail::Count Weight = int>
  double step(const Value& metric, const Weight& count = 1) const {
    return step_with(detail::as_number(metric), detail::as_number(count));
  }

 private:
  friend class Checkpoints;
  [[nodiscard]] double step_with(double metric, double count) const;

  std::shared_ptr<detail::Job> job_;
  torch::optim::ReduceLROnPlateauScheduler* scheduler_;
};

}  // namespace xlaunch
