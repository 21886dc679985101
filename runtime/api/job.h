#pragma once

#include <sys/types.h>

#include <deque>
#include <set>

#include "runtime/data/batch_tracker.h"
#include "runtime/parallel/engine.h"
#include "runtime/precision/autocast.h"
#include "runtime/precision/loss_scaler.h"
#include "runtime/track/metric_log.h"
#include "xlaunch/optimizer.h"

namespace xlaunch::detail {

/// Unwinds to xlaunch::run. It is no std::exception, so that the program does not take it for an
/// error.
struct Preempted {};

/// Each loss by its update, for checkpoints that watch for NaN.
using Losses = std::deque<std::pair<std::int64_t, DeferredNumber>>;

/// What a process knows before it meets the others.
struct Setup {
  static Setup from_environment();

  Settings settings;
  WorkerPlace place;
  StatusPage status;
};

/// What a runtime and everything that it has prepared share. It ties the parts together, which do
/// not know of each other: it weighs each loss by the loader's batch, and counts the updates.
struct Job {
  static std::shared_ptr<Job> connect(const Setup& setup);
  static std::shared_ptr<Job> adopt(const Setup& setup,
                                    const c10::intrusive_ptr<c10d::Backend>& backend,
                                    const StorePtr& store, c10::Device device);
  Job(const Setup& setup, c10::Device job_device, std::shared_ptr<Communicator> all_ranks);

  void begin_forward(bool is_training);
  void backward(const at::Tensor& loss, const BackwardOptions& options, AccumulationState* only);
  /// This rank's fraction of the present update.
  [[nodiscard]] double share() const;
  [[nodiscard]] bool is_due(const AccumulationState& accumulation) const;
  void note_update(AccumulationState& accumulation);
  void set_updates(std::int64_t count);
  /// Rank 0 prints it.
  void warn_once(const std::string& message);
  /// What is logged from now on belongs to the next update.
  void advance_log();
  [[nodiscard]] bool opens_step_whoever_updates() const;
  /// Until training begins all ranks draw the same numbers, so they build the same data.
  void part_random_streams();
  /// The end of a run that went well. It waits for the other ranks if they have trained together,
  /// or if a log is open.
  void finish();
  /// Ends the program with the exit code for "preempted, state saved".
  [[noreturn]] void leave_preempted();

  Settings settings;
  WorkerPlace place;
  StatusPage status;
  c10::Device device;
  std::shared_ptr<Communicator> world;
  std::shared_ptr<BatchTracker> batch_tracker = std::make_shared<BatchTracker>();
  std::int64_t accumulation_steps;
  AutocastState autocast;
  LossScaler scaler;
  Engine engine;
  MetricLog log;

  std::int64_t updates = 0;  // the step; see note_update
  int no_sync_depth = 0;
  bool streams_are_parted = false;
  bool is_over = false;
  bool is_inside_run = false;
  std::vector<Losses*> loss_watchers;
  std::set<const void*> plateau_schedulers;

 private:
  /// The loader was moved in the middle of them, so they will never be finished.
  void drop_abandoned_updates();
  void mention_missed_autocast(const at::Tensor& loss);
  void check_result();

  pid_t pid_;
  std::set<std::string> warnings_;
  std::size_t autocast_checked_for_ = 0;  // the registry's version
  int autocast_checks_left_ = 0;
};

}  // namespace xlaunch::detail
