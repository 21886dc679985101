#pragma once

#include <cstdint>
#include <list>
#include <vector>

#include "apps/launch/worker.h"

namespace xlaunch {

/// One attempt: starts this node's workers, and sees that all of them, and all that they started,
/// end when one fails. It collects the exit of every child of this process.
class WorkerGroup {
 public:
  WorkerGroup(const Job& job, const Attempt& attempt, Console& console);

  void prepare(Poller& poller) const;
  void advance(const Poller& poller);

  /// Sends the signal, and SIGKILL after the grace period.
  void stop(int signal);
  void kill();
  void forward(int signal) const;
  void copy_window_size() const;

  [[nodiscard]] bool is_stopping() const { return phase_ == Phase::kStopping; }
  [[nodiscard]] bool is_over() const { return phase_ == Phase::kOver; }
  [[nodiscard]] std::vector<RankOutcome> outcomes() const;

 private:
  enum class Phase : std::uint8_t {
    kRunning,
    kAwaitingCause,  // a rank failed, but the one to blame may still be on its way out
    kStopping,
    kKilling,
    kOver,
  };

  void collect_exits();
  void judge_failures();
  void see_to_leftovers();
  void enter(Phase phase, Seconds longest);

  std::list<Worker> workers_;
  Seconds grace_period_;
  Phase phase_ = Phase::kRunning;
  Instant phase_deadline_ = kNever;
  int stop_signal_ = 0;
  Instant leftovers_deadline_ = kNever;
  bool has_noticed_leftovers_ = false;
};

}  // namespace xlaunch
