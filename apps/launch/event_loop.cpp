#include "apps/launch/event_loop.h"

#include <sys/signalfd.h>

#include <algorithm>

#include "apps/launch/guardian.h"
#include "apps/launch/process_tree.h"
#include "apps/launch/signals.h"
#include "lib/error.h"
#include "lib/text.h"

namespace xlaunch {
namespace {

// `timeout` signals both its child and its group: that is one Ctrl-C, not two.
constexpr Seconds kSameInterrupt{0.05};
constexpr Seconds kLastWordsTimeout{2};

FileDescriptor open_signals() {
  const sigset_t signals = relayed_signals();
  return FileDescriptor(
      checked(signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK), "cannot receive signals"));
}

}  // namespace

EventLoop::EventLoop(const Settings& settings, int lifeline)
    : grace_period_(settings.text("recovery.grace_period")),
      lifeline_(lifeline),
      signals_(open_signals()) {}

void EventLoop::turn(WorkerGroup* group, Instant deadline) {
  Poller poller;
  poller.wake_at(deadline);
  turn(poller, group);
}

void EventLoop::turn(Poller& poller, WorkerGroup* group) {
  poller.watch(lifeline_);
  poller.watch(signals_.get());
  console_.prepare(poller);
  if (group) group->prepare(poller);
  poller.wait();

  if (poller.is_ready(lifeline_)) {
    if (group) group->forward(SIGKILL);
    kill_descendants();
    _exit(kExitFailure);
  }
  received_.clear();
  signalfd_siginfo info{};
  while (poller.is_ready(signals_.get()) && read(signals_.get(), &info, sizeof info) > 0) {
    received_.push_back(static_cast<int>(info.ssi_signo));
    on_signal(received_.back(), group);
  }
  if (console_.has_lost_reader() && !stop_signal_) {
    stop_signal_ = SIGPIPE;
    if (group) group->stop(SIGTERM);
  }
  if (group) group->advance(poller);
  console_.advance(poller);
}

void EventLoop::heed_idle_preemption() {
  if (!stop_signal_ && std::ranges::count(received_, SIGUSR1) > 0) stop_signal_ = SIGUSR1;
}

void EventLoop::finish_writing() {
  Instant deadline = kNever;
  while (!console_.has_written_everything() && Clock::now() < deadline) {
    if (stop_signal_) deadline = std::min(deadline, from_now(kLastWordsTimeout));
    turn(nullptr, deadline);
  }
}

void EventLoop::on_signal(int signal, WorkerGroup* group) {
  if (std::ranges::count(kStopSignals, signal) > 0) {
    on_stop_signal(signal, group);
  } else if (group && signal == SIGTSTP) {
    group->suspend();
  } else if (group && signal == SIGCONT) {
    group->resume();
  } else if (group && signal != SIGCHLD) {
    if (signal == SIGWINCH) group->copy_window_size();
    group->forward(signal);
  }
}

void EventLoop::on_stop_signal(int signal, WorkerGroup* group) {
  if (stop_signal_) {
    if (signal != SIGINT || Clock::now() < interrupt_counts_from_) return;
    is_in_a_hurry_ = true;
    if (group) group->kill();
    return;
  }
  stop_signal_ = signal;
  interrupt_counts_from_ = from_now(kSameInterrupt);
  if (group == nullptr) return;
  console_.say(concat(signal_name(signal), ": stopping; the ranks have ", grace_period_, " s",
                      signal == SIGINT ? " (Ctrl-C again kills them now)." : "."));
  group->stop(signal);
}

}  // namespace xlaunch
