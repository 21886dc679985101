#pragma once

#include <chrono>
#include <unordered_set>

#include "runtime/checkpoint/shelf.h"
#include "runtime/checkpoint/stateful.h"
#include "runtime/training/stop_signals.h"
#include "xlaunch/checkpoints.h"

namespace xlaunch::detail {

/// The state behind xlaunch::Checkpoints, which documents these calls: what is saved, and when.
class Keeper {
 public:
  Keeper(std::shared_ptr<Job> shared_job, const std::filesystem::path& folder,
         const CheckpointOptions& given);
  Keeper(const Keeper&) = delete;
  Keeper& operator=(const Keeper&) = delete;
  ~Keeper();

  /// "model0", then "model1".
  [[nodiscard]] std::string next_name(const std::string& kind) const;
  [[nodiscard]] std::size_t count_parts(const std::string& kind) const;
  void add(Stateful part);

  bool resume();
  bool load_best_weights();
  void save_if_due();
  void save(std::optional<double> metric);

  std::shared_ptr<Job> job;
  CheckpointOptions options;
  Shelf shelf;
  std::vector<std::function<NamedTensors()>> models;
  std::unordered_set<const void*> model_tensors;  // as of the save or load under way
  std::vector<AccumulationState*> accumulations;
  std::unordered_set<const LoaderState*> loaders;

 private:
  using Clock = std::chrono::steady_clock;

  [[nodiscard]] bool is_between_updates() const;
  /// Whether an optimizer that updates only every few steps has gradients that a save would lose.
  bool holds_gradients();
  void mention_what_is_left_out();
  void begin_save(std::optional<double> metric);
  using Loading = std::function<void(const Stored&)> Stateful::*;
  void load(const Stored& stored, Loading check, Loading take);
  /// Before a save or a load.
  void look_at_models(std::string_view action);
  /// The first update with a loss that is not finite, or 0.
  double first_bad_update(std::int64_t up_to);
  void stop_if_bad(const RankValues& gathered, std::size_t index);

  StopSignals signals_;
  std::vector<Stateful> items_;
  Losses losses_;
  std::int64_t checked_step_;
  std::int64_t saved_step_ = -1;
  bool owes_a_save_ = false;
  Clock::time_point saved_time_ = Clock::now();
  std::int64_t first_bad_ = 0;
};

}  // namespace xlaunch::detail
