#pragma once

#include <ATen/core/Generator.h>

#include <any>
#include <iterator>
#include <memory>
#include <vector>

#include "xlaunch/detail/erased_data.h"

namespace xlaunch {

/// Give one of the two batch sizes, or `global_batch_tokens`.
struct LoaderOptions {
  /// Samples in each update, cut over the ranks and micro-batches, not always evenly. The result
  /// is then the same on any number of processes.
  std::int64_t global_batch_size = 0;
  /// Samples on each rank in each micro-batch, so that an update grows with the job.
  std::int64_t batch_size_per_rank = 0;
  /// The order depends on the job's seed and the epoch alone, not on `torch::manual_seed`.
  bool shuffle = true;
  /// Leave out an epoch's last update if it is short.
  bool drop_last = false;
  /// Threads that read ahead, each from its own copy of the data set; 0 reads in the loop.
  int workers = 0;
  /// One for each sample, which is then drawn with replacement, in proportion to it.
  std::vector<double> weights{};
  /// With weights: the draws in an epoch. By default, as many as the data set has samples.
  std::int64_t samples_per_epoch = 0;
  /// One for each sample. An update then has samples of similar length, which need little padding.
  /// Without `shuffle`, the longest come first.
  std::vector<std::int64_t> lengths{};
  /// With lengths, in place of a batch size: an update's samples times its longest length, over all
  /// ranks and micro-batches, is at most this.
  std::int64_t global_batch_tokens = 0;
};

/// For a data set's `get(index)`: random numbers that depend only on the seed, the epoch and the
/// index, whichever rank or thread asks. With weights each draw has its own, so call it once in
/// each `get`.
at::Generator sample_generator(std::size_t index);

namespace detail {
struct Job;
class LoaderState;
}  // namespace detail

/// What every loader can do. Copies share their position.
class LoaderBase {
 public:
  LoaderBase(const std::shared_ptr<detail::Job>& job, detail::SizedData data,
             const LoaderOptions& options);
  LoaderBase(const std::shared_ptr<detail::Job>& job, detail::StreamedData data);

  /// Epochs finished.
  [[nodiscard]] std::int64_t epoch() const;
  /// Goes to the start of an epoch. A loop that was left early otherwise goes on where it was.
  void set_epoch(std::int64_t epoch) const;
  /// For a sized data set.
  [[nodiscard]] std::int64_t updates_per_epoch() const;
  /// Whether this rank had no samples left, so that the present batch only keeps it in step with
  /// the others. Its gradients and metrics are discarded.
  [[nodiscard]] bool is_filler() const;
  /// After a loop over `next()`: its last batch no longer weights losses and metrics.
  void end_batch() const;
  /// How long this rank has waited for batches in all. If it is much, give the loader workers.
  [[nodiscard]] double seconds_waited() const;

 protected:
  /// Null at the end of an epoch.
  [[nodiscard]] std::any* advance() const;
  [[nodiscard]] std::any& advance_across_epochs() const;
  void leave_loop() const;

 private:
  friend class Checkpoints;
  std::shared_ptr<detail::Job> job_;
  std::shared_ptr<detail::LoaderState> state_;
};

/// This rank's share of each micro-batch, on its device. Every rank gets as many batches.
template <typename Batch>
class Loader : public LoaderBase {
 public:
  using LoaderBase::LoaderBase;

  class Iterator {
   public:
    explicit Iterator(const Loader& loader) : loader_(loader), batch_(loader.advance()) {}
    Iterator(const Iterator&) = delete;
    Iterator& operator=(const Iterator&) = delete;
    ~Iterator() { loader_.leave_loop(); }

    Batch& operator*() const { return std::any_cast<Batch&>(*batch_); }
    Batch* operator->() const { return &**this; }
    Iterator& operator++() {
      batch_ = loader_.advance();
      return *this;
    }
    bool operator==(std::default_sentinel_t /*end*/) const { return batch_ == nullptr; }

   private:
    const Loader& loader_;
    std::any* batch_;
  };

  /// The rest of the present epoch.
  [[nodiscard]] Iterator begin() const { return Iterator(*this); }
  [[nodiscard]] std::default_sentinel_t end() const { return {}; }
  /// So that a loop over `*loader`, as libtorch's loaders need, may stay as it is.
  const Loader& operator*() const { return *this; }

  /// The next batch, going on into the next epoch: for loops that count updates.
  [[nodiscard]] Batch& next() const { return std::any_cast<Batch&>(advance_across_epochs()); }
};

}  // namespace xlaunch
