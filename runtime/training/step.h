#pragma once

#include <deque>

#include "runtime/comm/phase.h"
#include "runtime/data/batch_tracker.h"
#include "runtime/device/random.h"
#include "runtime/optim/prepared_optimizer.h"
#include "runtime/parallel/engine.h"
#include "runtime/precision/autocast.h"
#include "runtime/precision/loss_scaler.h"
#include "runtime/profile/profiler.h"
#include "runtime/track/metric_log.h"
#include "runtime/training/autocast_check.h"

namespace xlaunch::detail {

class StockCalls;

/// Each loss by its update, for checkpoints that watch for NaN.
using Losses = std::deque<std::pair<std::int64_t, DeferredNumber>>;

/// Until training begins all ranks draw the same numbers, so that they build the same data.
struct RandomStreams {
  void split_by_rank() {
    if (!std::exchange(are_split, true)) seed_generators_by_rank(device, rank);
  }

  c10::Device device;
  int rank;
  std::int64_t seed;
  bool are_split = false;
};

/// One optimizer's share of a step's state.
struct UpdateState {
  std::size_t number;  // for the drift check
  PreparedOptimizer optimizer;
  AccumulationState accumulation;
  std::shared_ptr<StockCalls> stock_calls;

  std::int64_t updates = 0;
  std::int64_t applied_updates = 0;  // all but those that overflowed
  bool has_updated_in_step = false;
  bool is_stepping = false;
  at::Tensor overflow;  // 1 or 0 on the device, once this update has been checked
  std::function<void()> undo_if_overflowed;  // for the last update, until its check has been read
};

/// Owns the state of a training step: the weight of each loss, accumulation, the counts of updates,
/// and fp16's overflow. xlaunch::Runtime and xlaunch::Optimizer document its calls.
class TrainingStep {
 public:
  TrainingStep(const Settings& settings, Engine& engine, BatchTracker& batches, MetricLog& log,
               StatusPage status);

  /// Collective.
  UpdateState& add_optimizer(torch::optim::Optimizer& optimizer);
  void remove_optimizer(UpdateState& state);

  void begin_forward(bool is_training);
  /// With `only`, other optimizers' parameters get no gradients.
  void backward(const at::Tensor& loss, const BackwardOptions& options, UpdateState* only);
  [[nodiscard]] bool is_due(const AccumulationState& accumulation) const;
  at::Tensor clip_norm(UpdateState& state, double max_norm);
  void clip_value(UpdateState& state, double max_value);
  /// Before clipping can hide one. Collective.
  void check_overflow(UpdateState& state, const at::Tensor& norm = {}) const;
  void step(UpdateState& state);
  at::Tensor step(UpdateState& state, const std::function<at::Tensor()>& closure);
  /// In fp16 a GPU's update is assumed to have been made. This waits to learn whether it was, and
  /// undoes its counts and rates if not.
  static void resolve_overflow(UpdateState& state);
  static void zero_grad(UpdateState& state);

  /// What a step of the stock optimizer would leave out; empty if nothing.
  [[nodiscard]] std::string stock_step_omits(const UpdateState& state) const;
  /// Steps made. One lasts until an optimizer updates for the second time.
  [[nodiscard]] std::int64_t count() const { return count_; }
  void set_count(std::int64_t count);

  const std::int64_t accumulation_steps;
  const AutocastState autocast;
  LossScaler scaler;
  RandomStreams random;
  Profiler profiler;
  int no_sync_depth = 0;
  std::vector<Losses*> loss_watchers;
  std::set<const void*> plateau_schedulers;

 private:
  void match_loss_to_batch(const BackwardOptions& options);
  void advance_log();
  [[nodiscard]] bool next_update_opens_step() const;
  /// This rank's fraction of the present update.
  [[nodiscard]] double share() const;
  [[nodiscard]] BackwardRequest weigh(const at::Tensor& loss, const BackwardOptions& options,
                                      AccumulationState* only) const;
  void run_backward(BackwardRequest request);
  void complete_gradients(UpdateState& state);
  void begin_clipping(UpdateState& state, std::string_view call);
  void clip_by_settings(UpdateState& state);
  void update(UpdateState& state);
  at::Tensor update(UpdateState& state, const std::function<at::Tensor()>& closure);
  Scope begin_update(UpdateState& state);
  void apply_unless_overflowed(UpdateState& state);
  void finish_update(UpdateState& state);

  const Settings& settings_;
  Engine& engine_;
  Registry& registry_;
  Communicator& world_;
  BatchTracker& batches_;
  MetricLog& log_;
  StatusPage status_;
  double max_norm_;
  double max_value_;
  AutocastCheck autocast_check_;
  std::vector<std::unique_ptr<UpdateState>> optimizers_;
  std::int64_t count_ = 0;
  bool awaits_backward_ = false;  // the last forward pass was for training
};

/// What `model.scope()` enters: autocast, gathering, and for a filler the keeping of buffers.
Scope forward_scope(TrainingStep& step, Engine& engine, const torch::nn::Module& module,
                    const std::shared_ptr<ParameterSet>& set, bool is_filler);

}  // namespace xlaunch::detail
