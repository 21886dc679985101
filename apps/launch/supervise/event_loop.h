#pragma once

#include <exception>
#include <optional>
#include <string>

#include "apps/launch/supervise/worker_group.h"

namespace xlaunch {

/// The supervisor's event loop. It handles signals, the watchdog's death and the console.
class EventLoop {
 public:
  EventLoop(const Settings& settings, int watchdog_pipe);

  /// Waits for events, including the caller's in `poller`, and handles its own. `group` is null
  /// between attempts.
  void run_once(Poller& poller, WorkerGroup* group);
  void run_once(WorkerGroup* group, Instant deadline = kNever);
  /// Waits for the output to be read. After a stop signal or a preemption, it waits only while the
  /// reader makes progress, and at most for the grace period.
  void finish_writing(int exit_code);

  /// Call it in a catch block, and keep the loop running: a launcher error stops the ranks as
  /// SIGTERM does. It rethrows if errors continue past the grace period.
  void stop_for_error(WorkerGroup* group);
  /// The first such error.
  [[nodiscard]] const std::exception_ptr& error() const { return error_; }

  /// This launcher has had Ctrl-Z.
  [[nodiscard]] bool is_suspended() const { return is_suspended_; }
  /// Another node's launcher has had Ctrl-Z, which suspends the ranks and the clock here too.
  void set_suspended_elsewhere(bool is_suspended) { is_suspended_elsewhere_ = is_suspended; }
  /// Ends both kinds of suspension, so that the ranks can save.
  void end_suspension(WorkerGroup* group);

  /// While no rank runs there is nothing to save, so a SIGUSR1 just received is a stop signal.
  void stop_on_idle_preemption();

  Console& console() { return console_; }
  [[nodiscard]] std::optional<int> stop_signal() const { return stop_signal_; }
  /// There has been a second Ctrl-C.
  [[nodiscard]] bool is_force_stopping() const { return is_force_stopping_; }
  /// The signals that the last run_once() received.
  [[nodiscard]] const std::vector<int>& signals() const { return received_; }

 private:
  void on_signal(int signal, WorkerGroup* group);
  void on_stop_signal(int signal, WorkerGroup* group);
  void count_interrupt(WorkerGroup* group);
  void begin_stop(int signal, WorkerGroup* group);
  void apply_suspension(WorkerGroup* group) const;

  Seconds grace_period_;
  int watchdog_pipe_;
  FileDescriptor signals_;
  Console console_;
  std::vector<int> received_;
  std::optional<int> stop_signal_;
  Instant second_interrupt_from_ = kNever;  // set by the first
  bool is_force_stopping_ = false;
  bool is_suspended_ = false;
  bool is_suspended_elsewhere_ = false;
  std::exception_ptr error_;
  Instant rethrow_at_ = kNever;
};

}  // namespace xlaunch
