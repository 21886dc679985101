#include "apps/launch/supervise/worker_group.h"

#include <algorithm>
#include <csignal>

#include "lib/base/process_tree.h"
#include "lib/base/text.h"

namespace xlaunch {
namespace {

constexpr Seconds kSlowStop{2};
// A worker's `| tee` or `| gzip` needs a moment to finish after it.
constexpr Seconds kLeftoverDelay{0.5};
// Freeing a large GPU or host allocation can take many seconds.
constexpr Seconds kLongestWaitAfterKill{60};
constexpr Seconds kKillInterval{0.1};

bool wants_to_save(const RankOutcome& rank) { return rank.status.wants_to_save; }

}  // namespace

WorkerGroup::WorkerGroup(const Job& job, const Attempt& attempt, Console& console)
    : console_(console),
      has_other_nodes_(job.plan.has_other_nodes()),
      workers_(job, attempt, console),
      progress_(job, workers_, stacks_, console),
      grace_period_(job.plan.settings.number("recovery.grace_period")) {}

void WorkerGroup::prepare(Poller& poller) const {
  for (const Worker& worker : workers_) worker.prepare(poller);
  stacks_.prepare(poller);
  poller.wake_at(std::min({phase_deadline_, leftovers_deadline_, slow_stop_at_, next_check()}));
  if (phase_ == Phase::kRunning) workers_.prepare_input(poller);
  if (phase_ <= Phase::kAwaitingCause) poller.wake_at(save_deadline_);
  if (phase_ == Phase::kKilling) poller.wake_at(from_now(kKillInterval));
}

void WorkerGroup::advance(const Poller& poller) {
  for (Worker& worker : workers_) worker.advance(poller);
  collect_exits();
  if (phase_ >= Phase::kNamingStacks) {
    name_stacks();
    return;
  }
  stacks_.advance();
  if (!has_other_nodes_) handle_sample();
  if (phase_ <= Phase::kAwaitingCause && !has_hung_) handle_exits();
  if (Clock::now() >= next_check()) check_progress();
  if (phase_ == Phase::kRunning) workers_.advance_input();
  const bool is_late = Clock::now() >= phase_deadline_;
  if (workers_.have_all_ended()) {
    stacks_.drop_warning();
    if (!has_children()) {
      name_stacks();
      return;
    }
    stop_leftovers();
  }
  if (Clock::now() >= slow_stop_at_) explain_slow_stop();
  if (phase_ == Phase::kKilling && is_late) {
    name_stacks();
  } else if (phase_ == Phase::kKilling || (phase_ == Phase::kStopping && is_late)) {
    kill();
  }
}

void WorkerGroup::advance_without_poll() {
  for (Worker& worker : workers_) worker.read_output();
  advance(Poller());
}

void WorkerGroup::stop(int signal) {
  slow_stop_at_ = kNever;
  stacks_.drop_warning();
  stacks_.hurry();
  if (phase_ >= Phase::kStopping) return;
  collect_exits();  // a rank that has already died was not stopped by us
  console_.set_urgent(true);
  workers_.ask_to_stop(signal);
  enter(Phase::kStopping, grace_period_);
}

void WorkerGroup::kill() {
  workers_.kill();
  if (phase_ < Phase::kKilling) enter(Phase::kKilling, kLongestWaitAfterKill);
}

void WorkerGroup::forward(int signal) {
  if (signal != SIGUSR1) {
    workers_.forward(signal);
    return;
  }
  console_.set_urgent_for(grace_period_);
  has_new_save_request_ = true;
  was_asked_too_late_ = was_asked_too_late_ || has_aborted_ || phase_ == Phase::kAwaitingCause;
  workers_.ask_to_save(signal);
}

bool WorkerGroup::interrupt_debugger() {
  if (workers_.debugged() == nullptr || phase_ != Phase::kRunning) return false;
  workers_.debugged()->signal(SIGINT);
  return true;
}

bool WorkerGroup::defer_to_debugger(bool is_elsewhere) {
  if (workers_.debugged() == nullptr || phase_ != Phase::kRunning) return false;
  has_failed_elsewhere_ = has_failed_elsewhere_ || is_elsewhere;
  const std::vector<RankOutcome> ranks = outcomes();
  const RankOutcome* cause = first_cause(ranks);
  if ((cause != nullptr || has_failed_elsewhere_) && !std::exchange(has_deferred_, true))
    console_.say(announce_failure_under_debugger(cause));
  return true;
}

void WorkerGroup::copy_window_size() const {
  for (const Worker& worker : workers_) worker.copy_window_size();
}

void WorkerGroup::collect_exits() {
  while (const auto exit = reap_child()) {
    for (Worker& worker : workers_) {
      // Set before its remaining output is read, or each restart would add that to the queue.
      if (exit->pid == worker.outcome().pid && exit->wait_status != 0) console_.set_urgent(true);
      worker.note_exit(*exit);
    }
    stacks_.note_exit(*exit);
  }
  for (Worker& worker : workers_) worker.update_outcome(oom_counter_);
}

void WorkerGroup::handle_exits() {
  if (defer_to_debugger(false)) return;
  bool has_failure = has_failed_elsewhere_;
  bool knows_cause = has_failed_elsewhere_;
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
  const bool have_all_ended = workers_.have_all_ended();
  const bool is_final = have_all_ended || Clock::now() >= phase_deadline_;
  if (!knows_cause && !has_other_nodes_) {
    const std::vector<RankOutcome> ranks = snapshots();
    // With no other suspect left, a rank that finished is to blame whatever its count.
    const auto early_exits = exited_before_failure(ranks, is_final);
    if (!early_exits.empty()) {
      handle_stall({true, early_exits});
      return;
    }
  }
  if (is_final || (knows_cause && !workers_.is_any_unwinding())) abort();
}

// The ranks have agreed to save and exit, so they need no signal, only a deadline.
void WorkerGroup::await_saves() {
  const auto has_saved = [](const Worker& worker) { return worker.outcome().has_saved(); };
  if (save_deadline_ == kNever && std::ranges::any_of(workers_, has_saved)) {
    save_deadline_ = from_now(grace_period_);
  }
  if (Clock::now() >= save_deadline_ && !workers_.have_all_ended()) kill();
}

Instant WorkerGroup::next_check() const {
  const bool is_training = phase_ == Phase::kRunning && save_deadline_ == kNever && !has_hung_;
  return is_training && !workers_.is_suspended() ? progress_.next_check() : kNever;
}

void WorkerGroup::check_progress() {
  std::vector<RankOutcome> ranks = outcomes();
  auto rank = ranks.begin();
  for (const Worker& worker : workers_) (rank++)->status = worker.status();
  // A rank that has reported an error may be blocked in flushing its output.
  if (workers_.is_any_unwinding()) console_.set_urgent(true);
  if (!is_saving_ && std::ranges::any_of(ranks, wants_to_save)) {
    is_saving_ = has_new_save_request_ = true;
    console_.set_urgent(true);
  }
  std::optional<Stall> stall = progress_.check(ranks);
  if (!stall) return;
  if (has_other_nodes_) {
    stall_ = std::move(stall);
  } else {
    handle_stall(*stall);
  }
}

void WorkerGroup::handle_stall(const Stall& stall) {
  progress_.report_stall(stall);
  has_hung_ = stall.is_fatal;
  if (!stall.early_exits.empty()) end_hang();
}

void WorkerGroup::handle_sample() {
  const auto ranks = stacks_.take_sample();
  if (!ranks) return;
  if (has_hung_) {
    end_hang();
  } else {
    progress_.report_stacks(*ranks);
  }
}

void WorkerGroup::name_stacks() {
  if (phase_ == Phase::kOver) return;
  if (std::exchange(phase_, Phase::kNamingStacks) != Phase::kNamingStacks) {
    phase_deadline_ = leftovers_deadline_ = slow_stop_at_ = kNever;
    stacks_.finish();
  }
  stacks_.advance();
  if (stacks_.is_busy()) return;
  phase_ = Phase::kOver;
  if (has_hung_ && !has_other_nodes_) progress_.report_stacks(outcomes());
}

void WorkerGroup::end_hang() {
  if (defer_to_debugger(true)) return;
  has_hung_ = true;
  // A stopped rank may be held by a debugger, and would use up the grace period.
  for (Worker& worker : workers_) {
    if (worker.snapshot().state == ProcessState::kStopped) worker.signal(SIGKILL);
  }
  abort();
}

void WorkerGroup::abort() {
  if (defer_to_debugger(true)) return;
  has_aborted_ = true;
  // All are told before any is signalled, so that none starts a save that the others will not join.
  for (Worker& worker : workers_) worker.request_abort();
  if (phase_ >= Phase::kStopping || workers_.have_all_ended()) return;
  stop(SIGTERM);
  slow_stop_at_ = from_now(kSlowStop);
}

void WorkerGroup::abort_for_other_node() {
  has_failed_elsewhere_ = true;
  if (phase_ <= Phase::kAwaitingCause) {
    handle_exits();
  } else {
    abort();
  }
}

void WorkerGroup::explain_slow_stop() {
  slow_stop_at_ = kNever;
  if (phase_ != Phase::kStopping) return;
  const std::vector<RankOutcome> ranks = outcomes();
  std::string why = has_aborted_ ? "the job has failed on another node" : "the ranks have ended";
  if (const RankOutcome* cause = first_cause(ranks)) why = concat("rank ", cause->rank, " failed");
  console_.say(concat(has_hung_ ? "the job has hung" : why,
                      "; what is still running has the rest of the grace period (",
                      grace_period_.count(), " s) to stop."));
}

// Under a wrapper script the real program is a leftover, so leftovers get the grace period too.
void WorkerGroup::stop_leftovers() {
  if (!std::exchange(has_noticed_leftovers_, true)) {
    leftovers_deadline_ = from_now(kLeftoverDelay);
    if (phase_ < Phase::kStopping) {
      enter(Phase::kStopping, kLeftoverDelay + grace_period_);
      slow_stop_at_ = from_now(kSlowStop);
    }
  }
  if (Clock::now() < leftovers_deadline_) return;
  leftovers_deadline_ = kNever;
  workers_.stop_leftovers();
}

void WorkerGroup::enter(Phase phase, Seconds longest) {
  phase_ = phase;
  phase_deadline_ = from_now(longest);
}

}  // namespace xlaunch
