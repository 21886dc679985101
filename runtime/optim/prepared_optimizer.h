#pragma once

#include <unordered_set>

#include "runtime/api/job.h"
#include "runtime/training/stock_calls.h"

namespace xlaunch::detail {

/// The state behind xlaunch::Optimizer, which documents these calls.
class Updater {
 public:
  Updater(std::shared_ptr<Job> shared_job, torch::optim::Optimizer& optimizer);
  Updater(const Updater&) = delete;
  Updater& operator=(const Updater&) = delete;
  ~Updater();

  void step();
  at::Tensor step(const std::function<at::Tensor()>& closure);
  void zero_grad();
  at::Tensor clip_norm(double max_norm);
  void clip_value(double max_value);
  /// In fp16 a GPU's update is taken to have been made. This waits to learn whether it was, and
  /// takes its counts and rates back if not.
  void settle();
  /// The optimizer's present state is for its own pieces, and on their device.
  void vouch_for_state();
  /// A scheduler may be set before its checkpoint is loaded, or after.
  void restore_scheduler();
  /// Sets the rates to the base rates times this. A rate that something else has changed since the
  /// last call changes its base rate in proportion first.
  void scale_rates(double factor);
  /// For a new schedule: a rate that the program has just set is its base rate.
  void restart_from_set_rates();
  /// Before clipping can hide one. Collective.
  void look_for_overflow(const at::Tensor& norm = {});
  /// What a step of the stock optimizer would leave out; empty if nothing.
  [[nodiscard]] std::string needs_own_step() const;

  std::shared_ptr<Job> job;
  torch::optim::Optimizer& stock;
  AccumulationState accumulation;
  bool is_fused = false;
  bool is_stepping = false;  // in a step of ours
  std::int64_t updates = 0;
  std::int64_t applied_updates = 0;
  std::vector<double> given_rates;  // when it was prepared
  std::vector<double> base_rates;
  std::vector<double> scheduled_rates;  // as `scale_rates` left them
  std::vector<double> loaded_rates;     // from a checkpoint, since then
  std::function<void()> advance_schedule;
  torch::optim::LRScheduler* scheduler = nullptr;
  std::optional<unsigned> saved_scheduler_steps;

 private:
  void claim_parameters();
  void hand_over_pieces();
  void complete_gradients();
  void begin_clipping(std::string_view call);
  Scope stepping();
  void refuse_changed_parameters();
  void begin_update();
  void clip_by_settings();
  void follow_replaced_state();
  void update();
  void share_new_weights() const;
  void step_stock();
  void step_unless(const at::Tensor& overflow);
  void count_applied_update();
  [[nodiscard]] bool watches_state() const;

  std::shared_ptr<StockCalls> stock_use_ = std::make_shared<StockCalls>(*this);
  std::size_t number_;
  double max_norm_;
  double max_value_;
  std::size_t tensors_held_ = 0;
  at::Tensor overflow_;
  std::function<void()> unsettled_;
  std::unordered_set<const void*> own_states_;
};

}  // namespace xlaunch::detail
