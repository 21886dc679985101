#include "apps/launch/supervise/event_loop.h"

#include <sys/signalfd.h>

#include <algorithm>
#include <thread>

#include "apps/launch/supervise/watchdog.h"
#include "lib/base/error.h"
#include "lib/base/process_tree.h"
#include "lib/base/signals.h"
#include "lib/base/text.h"

namespace xlaunch {
namespace {

// `timeout` signals both its child and its group: that is one Ctrl-C, not two.
constexpr Seconds kSameInterrupt{0.05};
constexpr std::chrono::milliseconds kDelayAfterError{10};

/// Our own failed write also returns an error, which is handled there.
bool is_from_own_write(const signalfd_siginfo& info) {
  return (info.ssi_signo == SIGPIPE || info.ssi_signo == SIGXFSZ) &&
         std::cmp_equal(info.ssi_pid, getpid());
}

}  // namespace

EventLoop::EventLoop(const Settings& settings, int watchdog_pipe)
    : grace_period_(settings.number("recovery.grace_period")),
      watchdog_pipe_(watchdog_pipe),
      signals_(open_signalfd(relayed_signals())) {}

void EventLoop::run_once(WorkerGroup* group, Instant deadline) {
  Poller poller;
  poller.wake_at(deadline);
  run_once(poller, group);
}

void EventLoop::run_once(Poller& poller, WorkerGroup* group) {
  apply_suspension(group);
  poller.watch(watchdog_pipe_);
  poller.watch(signals_.get());
  console_.prepare(poller);
  if (group) group->prepare(poller);
  poller.wait();

  if (poller.is_ready(watchdog_pipe_)) {
    if (group) group->forward(SIGKILL);
    kill_descendants();
    _exit(kExitFailure);
  }
  received_.clear();
  signalfd_siginfo info{};
  while (poller.is_ready(signals_.get()) && read(signals_.get(), &info, sizeof info) > 0) {
    if (is_from_own_write(info)) continue;
    if (info.ssi_signo == SIGINT && !stop_signal_ && group && group->interrupt_debugger()) continue;
    received_.push_back(static_cast<int>(info.ssi_signo));
    on_signal(received_.back(), group);
  }
  if (console_.has_lost_reader() && !stop_signal_) begin_stop(SIGPIPE, group);
  apply_suspension(group);
  if (group) group->advance(poller);
  console_.advance(poller);
}

void EventLoop::stop_on_idle_preemption() {
  if (!stop_signal_ && std::ranges::count(received_, SIGUSR1) > 0) stop_signal_ = SIGUSR1;
}

void EventLoop::finish_writing(int exit_code) {
  is_suspended_elsewhere_ = false;
  Instant deadline = kNever;
  Instant latest = kNever;
  std::size_t queued = SIZE_MAX;
  while (!console_.has_written_everything() && Clock::now() < deadline) {
    if ((stop_signal_ || exit_code == kExitPreempted) && console_.queued_bytes() < queued) {
      queued = console_.queued_bytes();
      const Seconds longest = is_force_stopping_ ? Seconds(0) : grace_period_;
      latest = std::min(latest, from_now(longest + kFinalWriteTimeout));
      deadline = std::min(latest, from_now(kFinalWriteTimeout));
    }
    run_once(nullptr, deadline);
    stop_on_idle_preemption();
  }
  if (console_.has_written(STDOUT_FILENO) || !console_.has_written(STDERR_FILENO)) return;
  console_.report_loss(STDOUT_FILENO);
  deadline = from_now(kFinalWriteTimeout);
  while (!console_.has_written(STDERR_FILENO) && Clock::now() < deadline)
    run_once(nullptr, deadline);
}

void EventLoop::stop_for_error(WorkerGroup* group) {
  if (!error_) {
    error_ = std::current_exception();
    rethrow_at_ = from_now(grace_period_ + kFinalWriteTimeout);
    console_.say(concat("stopping on an error of the launcher; the ranks have ",
                        grace_period_.count(), " s."));
    if (!stop_signal_) begin_stop(SIGTERM, group);
  }
  if (Clock::now() >= rethrow_at_) std::rethrow_exception(error_);
  end_suspension(group);
  // Polling itself may be what fails, so advance the ranks without it.
  std::this_thread::sleep_for(kDelayAfterError);
  try {
    if (group) group->advance_without_poll();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the first error is reported
  }
}

void EventLoop::end_suspension(WorkerGroup* group) {
  is_suspended_ = is_suspended_elsewhere_ = false;
  apply_suspension(group);
}

void EventLoop::apply_suspension(WorkerGroup* group) const {
  const bool is_suspended = is_suspended_ || is_suspended_elsewhere_;
  Clock::set_suspended(is_suspended);
  if (group) group->set_suspended(is_suspended);
}

void EventLoop::on_signal(int signal, WorkerGroup* group) {
  if (is_stop_signal(signal)) {
    on_stop_signal(signal, group);
  } else if (std::ranges::count(kSuspendSignals, signal) > 0) {
    is_suspended_ = true;
    apply_suspension(group);
    confirm_suspension();
  } else if (signal == SIGCONT) {
    is_suspended_ = false;
    if (group) group->forward(signal);  // for ranks that someone else has stopped
  } else if (group && signal != SIGCHLD) {
    if (signal == SIGWINCH) group->copy_window_size();
    group->forward(signal);
  }
}

void EventLoop::on_stop_signal(int signal, WorkerGroup* group) {
  // Ctrl-C on `xlaunch run | tee` can close the pipe before it reaches us.
  if (stop_signal_.value_or(SIGPIPE) == SIGPIPE) {
    if (group) {
      console_.say(concat(signal_name(signal), ": stopping; the ranks have ", grace_period_.count(),
                          " s", signal == SIGINT ? " (Ctrl-C again kills them now)." : "."));
    }
    begin_stop(signal, group);
  } else if (signal == SIGINT && second_interrupt_from_ == kNever) {
    console_.say("the ranks are stopping; Ctrl-C again kills them now.");
  }
  end_suspension(group);
  if (signal == SIGINT) count_interrupt(group);
}

void EventLoop::count_interrupt(WorkerGroup* group) {
  second_interrupt_from_ = std::min(second_interrupt_from_, from_now(kSameInterrupt));
  if (Clock::now() < second_interrupt_from_) return;
  is_force_stopping_ = true;
  if (group) group->kill();
}

void EventLoop::begin_stop(int signal, WorkerGroup* group) {
  stop_signal_ = signal;
  if (group) group->stop(signal_for_ranks(signal));
  end_suspension(group);
}

}  // namespace xlaunch
