#include "apps/launch/supervise/worker_set.h"

#include <algorithm>
#include <csignal>

#include "lib/base/process_tree.h"

namespace xlaunch {

WorkerSet::WorkerSet(const Job& job, const Attempt& attempt, Console& console) {
  const bool has_debugger = job.plan.debugged_worker() != nullptr;
  console.set_urgent(false);
  if (job.plan.debug_rank) console.say(announce_debugger(job.plan, job.output));
  for (const WorkerPlan& worker : job.plan.workers) {
    std::optional<int> input;
    if (worker.place.rank == 0 && !has_debugger) input = input_.emplace().descriptor();
    workers_.emplace_back(job, attempt, worker.place, input, console);
  }
  // Boost.Process resets SIGCHLD as it starts a child, which discards one that was pending.
  raise(SIGCHLD);
}

void WorkerSet::prepare_input(Poller& poller) const {
  if (input_) input_->prepare(poller);
}

void WorkerSet::advance_input() {
  if (input_) input_->advance(workers_.front().outcome().pid);
}

Worker* WorkerSet::debugged() {
  const auto found = std::ranges::find_if(workers_, &Worker::debugger);
  return found == workers_.end() ? nullptr : &*found;
}

bool WorkerSet::have_all_ended() const {
  return std::ranges::all_of(workers_,
                             [](const Worker& worker) { return worker.outcome().has_ended; });
}

bool WorkerSet::is_any_unwinding() const {
  return std::ranges::any_of(workers_, [](const Worker& worker) {
    return !worker.outcome().has_ended && has_own_error(worker.status());
  });
}

std::vector<RankOutcome> WorkerSet::outcomes() const {
  std::vector<RankOutcome> all;
  all.reserve(workers_.size());
  for (const Worker& worker : workers_) all.push_back(worker.outcome());
  return all;
}

std::vector<RankOutcome> WorkerSet::snapshots() {
  std::vector<RankOutcome> all;
  all.reserve(workers_.size());
  for (Worker& worker : workers_) all.push_back(worker.snapshot());
  return all;
}

void WorkerSet::ask_to_save(int signal) {
  DescendantList processes;
  for (Worker& worker : workers_) worker.ask_to_save(signal, processes);
}

void WorkerSet::ask_to_stop(int signal) {
  DescendantList processes;
  for (Worker& worker : workers_) worker.ask_to_stop(signal, processes);
  if (is_suspended_) signal_everything(SIGCONT);
  stop_signal_ = signal;
}

void WorkerSet::stop_leftovers() const {
  for (const Descendant& process : descendants()) {
    const bool was_asked = std::ranges::any_of(workers_, [&](const Worker& worker) {
      return worker.outcome().was_stopped && worker.outcome().pid == process.process_group;
    });
    // A shell's background jobs ignore SIGINT, so only SIGTERM counts as having been asked.
    if (!was_asked || stop_signal_ != SIGTERM) ::kill(process.pid, SIGTERM);
  }
}

void WorkerSet::kill() {
  for (Worker& worker : workers_) worker.kill();
  for (const Descendant& process : descendants()) ::kill(process.pid, SIGKILL);
}

void WorkerSet::forward(int signal) const {
  if (signal == SIGCONT && is_suspended_) return;
  for (const Worker& worker : workers_) worker.signal(signal);
}

void WorkerSet::set_suspended(bool is_suspended, bool needs_terminal) {
  if (is_suspended == is_suspended_) return;
  Worker* worker = debugged();
  Debugger* gdb = worker ? worker->debugger() : nullptr;
  if (!is_suspended && needs_terminal) {
    // After `bg`, a rank that was reading the terminal would go on with that.
    if (input_ && input_->stop_background_read(workers_.front().outcome().pid)) return;
    if (gdb && !gdb->resume()) return;
  }
  is_suspended_ = is_suspended;
  // The kernel drops SIGTSTP for a group that has no terminal.
  signal_everything(is_suspended ? SIGSTOP : SIGCONT);
  if (gdb && is_suspended) gdb->suspend();
}

void WorkerSet::signal_everything(int signal) const {
  for (const Worker& worker : workers_) worker.signal(signal);
  for (const Descendant& process : descendants()) ::kill(process.pid, signal);
}

}  // namespace xlaunch
