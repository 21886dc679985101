#pragma once

#include <unordered_set>

#include "runtime/checkpoint/checkpoint_directory.h"
#include "runtime/checkpoint/stateful.h"
#include "xlaunch/checkpoints.h"

namespace xlaunch::detail {

/// Saves and loads a list of stateful things, as all ranks together. It does not know when to.
class CheckpointManager {
 public:
  CheckpointManager(Registry& registry, MetricLog& log, RunRecord& record, const StatusPage& status,
                    const store::Location& folder, const CheckpointOptions& options,
                    const store::StoreOptions& store_options);

  /// "model0", then "model1".
  [[nodiscard]] std::string next_name(const std::string& kind) const;
  [[nodiscard]] std::size_t count(const std::string& kind) const;
  void add(Stateful item);
  void add_model(const std::function<NamedTensors()>& tensors,
                 const std::set<std::string>& non_persistent);

  /// Comes before `begin_save`, and throws inside a model's scope.
  void list_model_tensors(std::string_view action);
  [[nodiscard]] bool is_in_a_model(const at::Tensor& tensor) const;
  void begin_save(std::int64_t step, std::optional<double> metric);
  /// The last that was saved or resumed from, or -1.
  [[nodiscard]] std::int64_t saved_step() const { return saved_step_; }

  bool resume();
  bool load_best_weights();

  CheckpointDirectory directory;

 private:
  using Phase = Stateful::Load Stateful::*;
  void load(const CheckpointReader& stored, Phase check, Phase take);
  [[nodiscard]] CheckpointDirectory::Wants wants(bool only_weights);
  /// Null unless this rank has a log that must travel with the checkpoints.
  std::shared_ptr<store::InputFile> log_to_copy();
  void restore_log(const store::Checkpoint& checkpoint);

  Registry& registry_;
  MetricLog& log_;
  RunRecord& record_;
  const Communicator& world_;
  std::vector<Stateful> items_;
  std::vector<std::function<NamedTensors()>> models_;
  std::unordered_set<const void*> model_tensors_;
  std::int64_t saved_step_ = -1;
};

}  // namespace xlaunch::detail
