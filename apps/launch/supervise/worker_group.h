#pragma once

#include <cstdint>
#include <vector>

#include "apps/launch/supervise/progress_monitor.h"
#include "apps/launch/supervise/stack_collector.h"
#include "apps/launch/supervise/worker_set.h"

namespace xlaunch {

/// One attempt: starts this node's workers, and sees that all of them, and all that they started,
/// end when one fails or hangs, though not before a rank's gdb has. It collects the exit of every
/// child of this process.
class WorkerGroup {
 public:
  WorkerGroup(const Job& job, const Attempt& attempt, Console& console);

  void prepare(Poller& poller) const;
  void advance(const Poller& poller);
  /// For when polling itself fails.
  void advance_without_poll();

  /// Sends the signal, and SIGKILL after the grace period.
  void stop(int signal);
  /// Stops the ranks with no attempt to save.
  void abort();
  /// The same, once any rank here that has reported an error of its own has had time to exit.
  void abort_for_other_node();
  /// Aborts at once, and kills the ranks that are stopped.
  void end_hang();
  void kill();
  void forward(int signal);
  /// Passes Ctrl-C to gdb, if that is running.
  bool interrupt_debugger();
  /// Stops or continues the ranks and all their descendants, if that is a change.
  void set_suspended(bool is_suspended) {
    workers_.set_suspended(is_suspended, phase_ == Phase::kRunning);
  }
  void copy_window_size() const;

  [[nodiscard]] bool is_over() const { return phase_ == Phase::kOver; }
  [[nodiscard]] std::vector<RankOutcome> outcomes() const { return workers_.outcomes(); }
  std::vector<RankOutcome> snapshots() { return workers_.snapshots(); }
  /// On several nodes a stall is left to the coordinator, as the rank to blame may be anywhere.
  std::optional<Stall> take_stall() { return std::exchange(stall_, std::nullopt); }
  /// There, the coordinator asks for samples too.
  StackCollector& stacks() { return stacks_; }
  [[nodiscard]] bool is_compiling() const { return progress_.is_compiling(); }
  void set_job_compiling(bool is_compiling) { progress_.set_job_compiling(is_compiling); }
  /// Since the last call, SIGUSR1 has come, or a rank has had a signal to save from elsewhere.
  bool take_save_request() { return std::exchange(has_new_save_request_, false); }
  /// A rank has said that it will save, so the request is sure to end the attempt.
  [[nodiscard]] bool is_saving() const { return is_saving_; }
  /// SIGUSR1 came when the attempt had already failed.
  [[nodiscard]] bool was_asked_too_late() const { return was_asked_too_late_; }
  [[nodiscard]] bool has_aborted() const { return has_aborted_; }
  /// On a single node, the hang has already been reported.
  [[nodiscard]] bool has_hung() const { return has_hung_; }
  /// What was said of it then.
  [[nodiscard]] const std::string& hang_report() const { return progress_.hang_report(); }
  /// As this node's first rank has named it so far.
  [[nodiscard]] std::string record_folder() const { return workers_.begin()->status().log_folder; }
  [[nodiscard]] std::optional<Straggler> straggler() const { return progress_.straggler(); }

 private:
  enum class Phase : std::uint8_t {
    kRunning,
    kAwaitingCause,  // a rank failed, but the one to blame may still be exiting
    kStopping,
    kKilling,
    kNamingStacks,  // the ranks have ended
    kOver,
  };

  /// While gdb runs, a failure ends nothing: this says so once, and returns true.
  bool defer_to_debugger(bool is_elsewhere);
  void collect_exits();
  void handle_exits();
  void await_saves();
  void check_progress();
  void handle_stall(const Stall& stall);
  void handle_sample();
  void name_stacks();
  void explain_slow_stop();
  void stop_leftovers();
  [[nodiscard]] Instant next_check() const;
  void enter(Phase phase, Seconds longest);

  Console& console_;
  bool has_other_nodes_;
  OomCounter oom_counter_;
  WorkerSet workers_;
  StackCollector stacks_{workers_};
  ProgressMonitor progress_;
  bool has_deferred_ = false;
  Seconds grace_period_;
  Phase phase_ = Phase::kRunning;
  Instant phase_deadline_ = kNever;
  Instant leftovers_deadline_ = kNever;
  bool has_noticed_leftovers_ = false;
  Instant save_deadline_ = kNever;  // set once a rank has saved and exited
  bool is_saving_ = false;
  bool has_new_save_request_ = false;
  bool was_asked_too_late_ = false;
  bool has_hung_ = false;
  bool has_aborted_ = false;
  bool has_failed_elsewhere_ = false;
  std::optional<Stall> stall_;
  Instant slow_stop_at_ = kNever;  // for a stop that the user did not ask for
};

}  // namespace xlaunch
