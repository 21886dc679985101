#include "apps/launch/worker_group.h"

#include <sys/wait.h>

#include <algorithm>
#include <csignal>

#include "apps/launch/hang_report.h"
#include "apps/launch/process_tree.h"
#include "lib/text.h"

namespace xlaunch {
namespace {

// Stopping the rank that is to blame while it unwinds would lose its message and its exit code.
constexpr Seconds kLongestWaitForCause{3};
// A worker's `| tee` or `| gzip` needs a moment to finish after it.
constexpr Seconds kLeftoverDelay{0.5};
// Freeing a large GPU or host allocation can take many seconds.
constexpr Seconds kLongestWaitAfterKill{60};
constexpr Seconds kKillInterval{0.1};
constexpr std::chrono::milliseconds kLookInterval{200};
// After a longer gap we were frozen too, as by a scheduler that suspends the job.
constexpr Seconds kLongestGap{1};

bool has_ended(const Worker& worker) { return worker.outcome().has_ended; }

bool is_unwinding(const Worker& worker) {
  const auto failure = worker.status().failure;
  return !has_ended(worker) && failure && !failure->caused_by_peer;
}

}  // namespace

WorkerGroup::WorkerGroup(const Job& job, const Attempt& attempt, Console& console)
    : console_(console),
      host_(job.host),
      has_other_nodes_(job.plan.workers.front().place.nodes > 1),
      grace_period_(job.plan.settings.number("recovery.grace_period")),
      hangs_(Seconds(job.plan.settings.number("recovery.hang_warning")),
             Seconds(job.plan.settings.number("recovery.hang_timeout"))) {
  for (const WorkerPlan& worker : job.plan.workers) {
    workers_.emplace_back(job, attempt, worker.place, console);
  }
  // Boost.Process resets SIGCHLD as it starts a child, which discards one that was pending.
  raise(SIGCHLD);
}

void WorkerGroup::prepare(Poller& poller) const {
  for (const Worker& worker : workers_) worker.prepare(poller);
  poller.wake_at(std::min({phase_deadline_, leftovers_deadline_, next_look()}));
  if (phase_ <= Phase::kAwaitingCause) poller.wake_at(save_deadline_);
  if (phase_ == Phase::kKilling) poller.wake_at(from_now(kKillInterval));
}

void WorkerGroup::advance(const Poller& poller) {
  for (Worker& worker : workers_) worker.advance(poller);
  collect_exits();
  if (phase_ <= Phase::kAwaitingCause) judge_exits();
  if (Clock::now() >= next_look()) look_at_progress();
  const bool is_late = Clock::now() >= phase_deadline_;
  if (std::ranges::all_of(workers_, has_ended)) {
    if (!has_children()) {
      phase_ = Phase::kOver;
      return;
    }
    see_to_leftovers();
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

void WorkerGroup::suspend() {
  is_suspended_ = true;
  forward(SIGSTOP);  // the kernel drops SIGTSTP for a group that has no terminal
}

void WorkerGroup::resume() {
  if (std::exchange(is_suspended_, false)) last_look_ = Clock::now();
  forward(SIGCONT);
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
  while (const pid_t pid = reap_child(&status)) {
    for (Worker& worker : workers_) {
      if (worker.outcome().pid == pid && !has_ended(worker)) worker.record_exit(status, memory_);
    }
  }
}

void WorkerGroup::judge_exits() {
  bool has_failure = false;
  bool knows_cause = false;
  for (const Worker& worker : workers_) {
    if (!worker.outcome().has_failed()) continue;
    has_failure = true;
    knows_cause = knows_cause || !worker.outcome().blames_peer();
  }
  if (!has_failure) {
    await_saves();
    return;
  }
  save_deadline_ = kNever;
  if (phase_ == Phase::kRunning) enter(Phase::kAwaitingCause, kLongestWaitForCause);
  const bool have_all_ended = std::ranges::all_of(workers_, has_ended);
  const bool is_last_word = have_all_ended || Clock::now() >= phase_deadline_;
  if (!knows_cause) {
    const std::vector<RankOutcome> ranks = snapshots();
    // With no other suspect left, a rank that finished is to blame whatever its count.
    const auto leavers = left_before_failure(ranks, is_last_word && !has_other_nodes_);
    if (!leavers.empty()) {
      end_hang(ranks, describe_early_exit(ranks, leavers, host_));
      return;
    }
  }
  if (is_last_word || (knows_cause && std::ranges::none_of(workers_, is_unwinding))) abort();
}

// The ranks have agreed to leave, so they need no signal, only a limit.
void WorkerGroup::await_saves() {
  const auto has_saved = [](const Worker& worker) { return worker.outcome().has_saved(); };
  if (save_deadline_ == kNever && std::ranges::any_of(workers_, has_saved)) {
    save_deadline_ = from_now(grace_period_);
  }
  if (Clock::now() >= save_deadline_ && !std::ranges::all_of(workers_, has_ended)) kill();
}

Instant WorkerGroup::next_look() const {
  const bool is_training = phase_ == Phase::kRunning && save_deadline_ == kNever;
  return is_training && !is_suspended_ ? last_look_ + kLookInterval : kNever;
}

void WorkerGroup::look_at_progress() {
  const Instant now = Clock::now();
  const Seconds elapsed = std::min<Seconds>(now - std::exchange(last_look_, now), kLongestGap);
  std::vector<RankOutcome> ranks = outcomes();
  auto rank = ranks.begin();
  for (const Worker& worker : workers_) (rank++)->status = worker.status();
  stragglers_.look(ranks, now);
  const HangWatch::Finding finding = hangs_.look(ranks, elapsed);
  if (finding == HangWatch::Finding::kNothing) return;

  const std::vector<int> leavers = left_before_wait(ranks);
  ranks = snapshots();
  if (finding == HangWatch::Finding::kDeserted) {
    end_hang(ranks, describe_early_exit(ranks, leavers, host_));
    return;
  }
  const std::string waits = describe_hang(ranks, host_, has_other_nodes_);
  if (finding == HangWatch::Finding::kSlow) {
    console_.say(concat("warning: after ", hangs_.warning().count(), " s, ", waits,
                        "\nThe job counts as hung at ", hangs_.timeout().count(),
                        " s (--hang-timeout)."));
  } else {
    end_hang(ranks, concat("the job has hung: after ", hangs_.timeout().count(), " s, ", waits,
                           "\nIf that is only slowness, raise --hang-timeout."));
  }
}

void WorkerGroup::end_hang(const std::vector<RankOutcome>& ranks, std::string_view report) {
  has_hung_ = true;
  console_.say(report);
  // A stopped rank may be held by a debugger, and would then sit out the grace period.
  auto rank = ranks.begin();
  for (const Worker& worker : workers_) {
    if ((rank++)->state == ProcessState::kStopped) worker.signal(SIGKILL);
  }
  abort();
}

void WorkerGroup::abort() {
  // All are told before any is signalled, so that none starts a save that the others will not join.
  for (Worker& worker : workers_) worker.request_abort();
  if (!std::ranges::all_of(workers_, has_ended)) stop(SIGTERM);
}

std::vector<RankOutcome> WorkerGroup::snapshots() {
  std::vector<RankOutcome> all;
  all.reserve(workers_.size());
  for (Worker& worker : workers_) all.push_back(worker.snapshot());
  return all;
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
