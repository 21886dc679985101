#pragma once

#include "runtime/parallel/gradient_watcher.h"

namespace xlaunch::detail {

class Updater;

/// Follows, or refuses by name, what a program does to a prepared optimizer's gradients through
/// libtorch's own calls: `clip_grad_norm_`, `clip_grad_value_` and the stock `step()`.
class StockCalls : public GradientWatcher {
 public:
  explicit StockCalls(Updater& updater) : updater_(updater) {}

  std::optional<at::Tensor> on_use(const GradientUse& use) override;
  [[nodiscard]] bool wants_whole_gradients() const override;
  void before_backward() override;
  void require_prepared_steps(std::string_view what) override;
  /// The optimizer's state has changed for a reason that is known.
  void forget_state() { state_steps_.reset(); }

 private:
  std::optional<at::Tensor> use_placeholder(const GradientUse& use);
  void clip(const GradientUse& use);
  void use_piece(const GradientUse& use);
  void look_for_stock_step();
  void note_stock_step();

  Updater& updater_;
  bool was_stepped_ = false;
  std::optional<std::int64_t> state_steps_;  // at the last backward pass
  // Since the last backward pass.
  bool has_measured_ = false;
  std::optional<std::int64_t> measured_piece_at_;  // the count of agreements then
};

}  // namespace xlaunch::detail
