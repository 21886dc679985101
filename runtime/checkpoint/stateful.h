#pragma once

#include <set>

#include "runtime/checkpoint/checkpoint_reader.h"
#include "runtime/checkpoint/fetch_plan.h"
#include "runtime/checkpoint/snapshot.h"
#include "runtime/data/loader_state.h"
#include "runtime/optim/prepared_optimizer.h"
#include "runtime/track/metric_log.h"

namespace xlaunch::detail {

/// One thing that a checkpoint holds. Everything that it stores is under its name.
struct Stateful {
  using Load = std::function<void(const CheckpointReader&)>;

  std::string name;
  std::function<void(Snapshot&)> save;
  /// Runs for all before any is loaded, so that a checkpoint that does not fit changes nothing.
  Load check;
  Load load;
  /// What `load_best_weights` does in place of the two above.
  Load check_weights;
  Load load_weights;
  /// Adds the bulk of what `load` or `load_weights` will read, so that it is fetched in long runs.
  std::function<void(const CheckpointReader&, bool only_weights, std::vector<WantedRun>&)> want;
};

/// `tensors` lists them anew each time, as the program may replace a layer.
Stateful model_state(const std::string& name, Registry& registry,
                     const std::function<NamedTensors()>& tensors,
                     const std::set<std::string>& non_persistent);
/// `is_saved` says whether a model in the checkpoint has the parameter's values.
Stateful optimizer_state(const std::string& name, PreparedOptimizer& optimizer,
                         const Communicator& world,
                         const std::function<bool(const at::Tensor&)>& is_saved,
                         bool takes_new_rates);
/// `is_kept_by_program` says whether anything in the checkpoints could hold a stream's position.
Stateful loader_state(const std::string& name, const std::shared_ptr<LoaderState>& loader,
                      const Communicator& world, const std::function<bool()>& is_kept_by_program);
Stateful scheduler_state(const std::string& name, torch::optim::LRScheduler& scheduler);
Stateful plateau_state(const std::string& name,
                       torch::optim::ReduceLROnPlateauScheduler& scheduler);
/// A variable of the program's, as a tensor. Rank 0's is saved.
Stateful value_state(const std::string& own_name, const Communicator& world, MetricLog& log,
                     const std::function<at::Tensor()>& get,
                     const std::function<void(const at::Tensor&)>& set);
Stateful per_rank_state(const std::string& own_name, int rank, std::function<std::string()> get,
                        std::function<void(const std::vector<std::string>&)> set);

/// `piece` is this rank's part of the parameter, or of some state of the same shape.
void save_piece(Snapshot& snapshot, const std::string& name, const Parameter& parameter,
                const at::Tensor& piece);
/// The parameter's own values, which must be finite if they were when it was prepared.
void save_values(Snapshot& snapshot, const std::string& name, const Parameter& parameter);
/// What `load_piece` reads.
WantedRun wanted_piece(const std::string& name, const Parameter& parameter);
void load_values(const CheckpointReader& stored, const std::string& name, Parameter& parameter);
void load_piece(const CheckpointReader& stored, const std::string& name, const Parameter& parameter,
                const at::Tensor& piece);

}  // namespace xlaunch::detail
