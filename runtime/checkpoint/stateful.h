#pragma once

#include "runtime/api/job.h"
#include "runtime/checkpoint/snapshot.h"
#include "runtime/checkpoint/stored.h"

namespace xlaunch::detail {

class LoaderState;
class Updater;

/// One thing that a checkpoint holds. Everything that it stores is under its name.
struct Stateful {
  std::string name;
  std::function<void(Snapshot&)> save;
  /// Runs for all parts before any is loaded, so that a checkpoint that does not fit changes
  /// nothing.
  std::function<void(const Stored&)> check;
  std::function<void(const Stored&)> load;
  /// What `load_best_weights` does in place of the two above.
  std::function<void(const Stored&)> check_weights;
  std::function<void(const Stored&)> load_weights;
};

/// The update count, the loss scale, the random streams and the log.
Stateful run_part(Job& job);
/// `tensors` lists them anew each time, as the program may replace a layer.
Stateful model_part(Job& job, const std::string& name,
                    const std::function<NamedTensors()>& tensors);
/// `is_saved` says whether a model's part has the parameter's values.
Stateful optimizer_part(const std::string& name, const std::shared_ptr<Updater>& updater,
                        const std::function<bool(const at::Tensor&)>& is_saved,
                        bool takes_new_rates);
/// `is_kept_by_program` says whether anything in the checkpoints could hold a stream's position.
Stateful loader_part(const std::string& name, const std::shared_ptr<LoaderState>& feed,
                     const std::function<bool()>& is_kept_by_program);
Stateful plateau_part(const std::string& name, torch::optim::ReduceLROnPlateauScheduler& scheduler);

/// `piece` is this rank's part of the parameter, or of some state of the same shape.
void save_piece(Snapshot& snapshot, const std::string& name, const Parameter& parameter,
                const at::Tensor& piece);
/// The parameter's own values, which must be finite if they were when it was prepared.
void save_values(Snapshot& snapshot, const std::string& name, const Parameter& parameter);
void load_values(const Stored& stored, const std::string& name, Parameter& parameter);
void load_piece(const Stored& stored, const std::string& name, const Parameter& parameter,
                const at::Tensor& piece);

}  // namespace xlaunch::detail
