#pragma once

#include "xlaunch/group.h"
#include "xlaunch/loader.h"
#include "xlaunch/model.h"
#include "xlaunch/optimizer.h"

namespace xlaunch {

namespace detail {
struct CheckpointsState;
}

struct CheckpointOptions {
  /// When `save_if_due` saves. 0 turns either off.
  std::int64_t every_updates = 0;
  double every_minutes = 10;
  int keep_last = 3;
  /// Also kept: the best of those that `save` was given a metric for.
  int keep_best = 1;
  bool higher_is_better = false;
  /// A scheduled save takes a copy, and writes it while training goes on. One that falls due
  /// during an upload to an object store is put off until that has ended.
  bool in_background = true;
  /// Stop the run when the loss is not finite.
  bool stop_on_nan = true;
  /// If the program now starts with another learning rate than the saving run did, scale the
  /// restored one to match.
  bool take_new_rates = false;
};

/// Saves a run, and resumes it on any number of processes and under any sharding. While it exists,
/// SIGTERM, SIGUSR1 and Ctrl-C ask for a save and an exit with code 75. Every rank makes the same
/// calls. `folder` is one that all ranks share, or a URL that starts with s3://, gs:// or az://.
/// There a save is durable once it is uploaded and committed.
class Checkpoints {
 public:
  Checkpoints(const std::shared_ptr<detail::Job>& job, const std::filesystem::path& folder,
              const CheckpointOptions& options);
  Checkpoints(Checkpoints&& other) noexcept;
  /// Finishes the save under way, and throws if that fails.
  ~Checkpoints() noexcept(false);

  /// What a checkpoint holds. Add everything before `resume`, in the same order in every run.
  void add(const ModelBase& model);
  void add(const Optimizer& optimizer);
  void add(const LoaderBase& loader);
  void add(const PlateauScheduler& scheduler);
  /// For a scheduler that the program steps itself. It must last as long as this object.
  void add(torch::optim::LRScheduler& scheduler);

  /// A variable of yours that is the same on every rank. It must last as long as this object.
  void keep(const std::string& name, at::Tensor& tensor);
  void keep(const std::string& name, std::string& text);
  template <detail::Number T>
  void keep(const std::string& name, T& number) {
    using Wide = detail::Widened<T>;
    keep_number(name, std::function<Wide()>([&] { return static_cast<Wide>(number); }),
                [&](Wide saved) { number = static_cast<T>(saved); });
  }
  /// State that differs by rank, such as a stream's position. `restore` gets what each rank of the
  /// saving run returned, and that run may have had another number of ranks.
  void keep_per_rank(const std::string& name, std::function<std::string()> save,
                     std::function<void(const std::vector<std::string>& by_rank)> restore);

  /// Loads the newest whole checkpoint, and says so. Returns false if there is none yet.
  bool resume();
  /// Loads only weights, the models' and any others that the optimizers hold, from the checkpoint
  /// with the best metric, if there is one.
  bool load_best_weights();

  /// Call it last in the loop's body. After an update it saves if it is time to, or if the job has
  /// been asked to stop; in that case it does not return. It throws if an earlier save has failed.
  void save_if_due();
  /// Saves now, between updates, and returns once that is durable. Rank 0's metric counts. It
  /// too does not return if the job has been asked to stop.
  void save(std::optional<double> metric = {});
  /// Returns once the save under way, if any, is durable.
  void wait();

 private:
  void keep_number(const std::string& name, std::function<double()> get,
                   std::function<void(double)> set);
  void keep_number(const std::string& name, std::function<std::int64_t()> get,
                   std::function<void(std::int64_t)> set);

  std::unique_ptr<detail::CheckpointsState> state_;
};

}  // namespace xlaunch
