#pragma once

#include <optional>
#include <vector>

#include "apps/launch/supervise/symbolizer.h"
#include "apps/launch/supervise/worker_set.h"

namespace xlaunch {

/// Gets the stacks of this node's ranks, and their names, without ever blocking.
class StackCollector {
 public:
  explicit StackCollector(WorkerSet& workers) : workers_(workers) {}

  void prepare(Poller& poller) const;
  void note_exit(const ChildExit& exit);
  void advance();

  /// Asks every rank where it is. The last sample is that of a job that has hung, and gets its
  /// names only in finish(), so that the ranks can be stopped first.
  void begin_sample(bool is_last);
  /// Once, when a sample is ready: the ranks, with their stacks unless it is the last.
  std::optional<std::vector<RankOutcome>> take_sample();
  /// The ranks are stopping, so a warning's sample is of no more use.
  void drop_warning();
  [[nodiscard]] bool has_begun_last_sample() const { return is_last_; }

  /// When all have ended: gives each outcome the last sample, or else the stack of its failure.
  void finish();
  /// The user has asked us to stop.
  void hurry();
  [[nodiscard]] bool is_busy() const { return symbolizer_.has_value(); }

 private:
  void end_sample();
  void end_naming();

  WorkerSet& workers_;
  std::vector<RankOutcome> sampled_;  // as they were then
  Instant sample_deadline_ = kNever;
  std::optional<Symbolizer> symbolizer_;
  bool is_last_ = false;
  bool is_sample_ready_ = false;
  bool is_finishing_ = false;
};

}  // namespace xlaunch
