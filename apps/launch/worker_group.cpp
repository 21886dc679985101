#include "apps/launch/worker_group.h"

#include <sys/wait.h>

#include <algorithm>
#include <csignal>

#include "apps/launch/process_tree.h"

namespace xlaunch {
namespace {

// Stopping the rank that is to blame while it unwinds would lose its message and its exit code.
constexpr Seconds kLongestWaitForCause{3};
// A worker's `| tee` or `| gzip` needs a moment to finish after it.
constexpr Seconds kLeftoverDelay{0.5};
// Freeing a large GPU or host allocation can take many seconds.
constexpr Seconds kLongestWaitAfterKill{60};
constexpr Seconds kKillInterval{0.1};

bool has_ended(const Worker& worker) { return worker.outcome().has_ended; }

bool is_unwinding(const Worker& worker) {
  const auto failure = worker.status().failure;
  return !has_ended(worker) && failure && !failure->caused_by_peer;
}

}  // namespace

WorkerGroup::WorkerGroup(const Job& job, const Attempt& attempt, Console& console)
    : grace_period_(job.plan.settings.number("recovery.grace_period")) {
  for (const WorkerPlan& worker : job.plan.workers) {
    workers_.emplace_back(job, attempt, worker.place, console);
  }
  // Boost.Process resets SIGCHLD as it starts a child, which discards one that was pending.
  raise(SIGCHLD);
}

void WorkerGroup::prepare(Poller& poller) const {
  for (const Worker& worker : workers_) worker.prepare(poller);
  poller.wake_at(std::min(phase_deadline_, leftovers_deadline_));
  if (phase_ == Phase::kKilling) poller.wake_at(from_now(kKillInterval));
}

void WorkerGroup::advance(const Poller& poller) {
  for (Worker& worker : workers_) worker.advance(poller);
  collect_exits();
  const bool is_late = Clock::now() >= phase_deadline_;
  if (std::ranges::all_of(workers_, has_ended)) {
    if (!has_children()) {
      phase_ = Phase::kOver;
      return;
    }
    see_to_leftovers();
  } else if (phase_ <= Phase::kAwaitingCause) {
    judge_failures();
    return;
  }
  if (phase_ == Phase::kKilling && is_late) {
    phase_ = Phase::kOver;
  } else if (phase_ == Phase::kKilling || (phase_ == Phase::kStopping && is_late)) {
    kill();
  }
}

void WorkerGroup::stop(int signal) {
  if (phase_ >= Phase::kStopping) return;
  collect_exits();  // a rank that has already died was not stopped by us
  for (Worker& worker : workers_) worker.ask_to_stop(signal);
  stop_signal_ = signal;
  enter(Phase::kStopping, grace_period_);
}

void WorkerGroup::kill() {
  for (Worker& worker : workers_) worker.kill();
  for (const Descendant& process : descendants()) ::kill(process.pid, SIGKILL);
  if (phase_ < Phase::kKilling) enter(Phase::kKilling, kLongestWaitAfterKill);
}

void WorkerGroup::forward(int signal) const {
  for (const Worker& worker : workers_) worker.signal(signal);
}

void WorkerGroup::copy_window_size() const {
  for (const Worker& worker : workers_) worker.copy_window_size();
}

std::vector<RankOutcome> WorkerGroup::outcomes() const {
  std::vector<RankOutcome> all;
  all.reserve(workers_.size());
  for (const Worker& worker : workers_) all.push_back(worker.outcome());
  return all;
}

void WorkerGroup::collect_exits() {
  int status = 0;
  while (const pid_t pid = std::max(0, waitpid(-1, &status, WNOHANG))) {
    for (Worker& worker : workers_) {
      if (worker.outcome().pid == pid && !has_ended(worker)) worker.record_exit(status);
    }
  }
}

void WorkerGroup::judge_failures() {
  bool has_failure = false;
  bool knows_cause = false;
  for (const Worker& worker : workers_) {
    if (!worker.outcome().has_failed()) continue;
    has_failure = true;
    knows_cause = knows_cause || !worker.outcome().blames_peer();
  }
  if (!has_failure) return;
  if (phase_ == Phase::kRunning) enter(Phase::kAwaitingCause, kLongestWaitForCause);
  if ((knows_cause && std::ranges::none_of(workers_, is_unwinding)) ||
      Clock::now() >= phase_deadline_) {
    stop(SIGTERM);
  }
}

// Under a wrapper script the real program is a leftover, so leftovers get the grace period too.
void WorkerGroup::see_to_leftovers() {
  if (!std::exchange(has_noticed_leftovers_, true)) {
    leftovers_deadline_ = from_now(kLeftoverDelay);
    if (phase_ < Phase::kStopping) enter(Phase::kStopping, kLeftoverDelay + grace_period_);
  }
  if (Clock::now() < leftovers_deadline_) return;
  leftovers_deadline_ = kNever;
  for (const Descendant& process : descendants()) {
    const bool was_asked = std::ranges::any_of(workers_, [&](const Worker& worker) {
      return worker.outcome().was_stopped && worker.outcome().pid == process.process_group;
    });
    // A shell's background jobs ignore SIGINT, so only SIGTERM counts as having been asked.
    if (!was_asked || stop_signal_ != SIGTERM) ::kill(process.pid, SIGTERM);
  }
}

void WorkerGroup::enter(Phase phase, Seconds longest) {
  phase_ = phase;
  phase_deadline_ = from_now(longest);
}

}  // namespace xlaunch
