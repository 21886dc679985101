#pragma once

#include <optional>
#include <string>
#include <vector>

#include "apps/launch/supervise/hang.h"
#include "apps/launch/supervise/stack_collector.h"
#include "apps/launch/supervise/straggler.h"

namespace xlaunch {

/// Ranks on this node have waited too long in a collective.
struct Stall {
  bool is_fatal = false;
  std::vector<int> early_exits;  // see exited_before_wait
};

/// Watches this node's ranks for a hang and for a straggler. On a single node it reports a hang
/// too.
class ProgressMonitor {
 public:
  ProgressMonitor(const Job& job, WorkerSet& workers, StackCollector& stacks, Console& console);

  [[nodiscard]] Instant next_check() const;
  /// `ranks` have their present status.
  std::optional<Stall> check(const std::vector<RankOutcome>& ranks);

  /// Says what it is, and unless ranks have exited early, asks all for their stacks.
  void report_stall(const Stall& stall);
  void report_stacks(const std::vector<RankOutcome>& ranks);
  /// What has been said of a fatal stall.
  [[nodiscard]] const std::string& hang_report() const { return hang_report_; }

  /// While a rank of the job compiles, here or on another node, no wait counts towards a hang.
  [[nodiscard]] bool is_compiling() const { return is_compiling_; }
  void set_job_compiling(bool is_compiling) { is_job_compiling_ = is_compiling; }
  [[nodiscard]] std::optional<Straggler> straggler() const { return stragglers_.result(); }

 private:
  WorkerSet& workers_;
  StackCollector& stacks_;
  Console& console_;
  HangDetector hangs_;
  StragglerDetector stragglers_;
  Instant last_check_ = Clock::now();
  Clock::duration stopped_time_ = Clock::stopped_time();  // at the last check
  bool is_compiling_ = false;                             // likewise
  bool is_job_compiling_ = false;                         // as the coordinator says
  std::string hang_report_;
};

}  // namespace xlaunch
