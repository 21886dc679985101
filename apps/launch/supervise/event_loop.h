#pragma once

#include <exception>
#include <optional>
#include <string>

#include "apps/launch/supervise/worker_group.h"

namespace xlaunch {

/// What a supervisor attends to whatever else it does: signals, its guardian and the console.
class EventLoop {
 public:
  /// `lifeline` is run_guarded's.
  EventLoop(const Settings& settings, int lifeline);

  /// Waits for one round of events, the caller's in `poller` among them, and acts on its own.
  /// `group` is null between attempts.
  void turn(Poller& poller, WorkerGroup* group);
  void turn(WorkerGroup* group, Instant deadline = kNever);
  /// A slow reader gets everything. If we have been told to go or were preempted, it has to keep
  /// reading, and has the grace period.
  void finish_writing(int exit_code);

  /// Call it in a catch block, and go on turning: an error of our own stops the ranks as SIGTERM
  /// does. It rethrows if errors still come when the grace period is over.
  void stop_for_error(WorkerGroup* group);
  /// The first such error.
  [[nodiscard]] const std::exception_ptr& error() const { return error_; }

  /// This launcher has had Ctrl-Z.
  [[nodiscard]] bool is_suspended() const { return is_suspended_; }
  /// Another node's has, which suspends the ranks and the clock here too.
  void set_suspended_elsewhere(bool is_suspended) { is_suspended_elsewhere_ = is_suspended; }
  /// Ends both, as the ranks have to save.
  void end_suspension(WorkerGroup* group);

  /// While no rank runs there is nothing to save, so a SIGUSR1 in the last turn is a stop signal.
  void heed_idle_preemption();

  Console& console() { return console_; }
  [[nodiscard]] std::optional<int> stop_signal() const { return stop_signal_; }
  /// There has been a second Ctrl-C.
  [[nodiscard]] bool is_in_a_hurry() const { return is_in_a_hurry_; }
  /// The signals that the last turn received.
  [[nodiscard]] const std::vector<int>& signals() const { return received_; }

 private:
  void on_signal(int signal, WorkerGroup* group);
  void on_stop_signal(int signal, WorkerGroup* group);
  void count_interrupt(WorkerGroup* group);
  void begin_stop(int signal, WorkerGroup* group);
  void apply_suspension(WorkerGroup* group) const;

  Seconds grace_period_;
  int lifeline_;
  FileDescriptor signals_;
  Console console_;
  std::vector<int> received_;
  std::optional<int> stop_signal_;
  Instant second_interrupt_from_ = kNever;  // set by the first
  bool is_in_a_hurry_ = false;
  bool is_suspended_ = false;
  bool is_suspended_elsewhere_ = false;
  std::exception_ptr error_;
  Instant errors_end_us_at_ = kNever;
};

}  // namespace xlaunch
