#include "apps/launch/supervisor.h"

#include <sys/signalfd.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <iomanip>
#include <random>

#include "apps/launch/guardian.h"
#include "apps/launch/held_port.h"
#include "apps/launch/process_tree.h"
#include "apps/launch/program.h"
#include "apps/launch/report.h"
#include "apps/launch/signals.h"
#include "apps/launch/worker_group.h"
#include "lib/error.h"
#include "lib/text.h"

namespace xlaunch {
namespace fs = std::filesystem;
namespace {

constexpr Seconds kQuickFailure{30};
// `timeout` signals both its child and its group: that is one Ctrl-C, not two.
constexpr Seconds kSameInterrupt{0.05};
constexpr Seconds kSlowStop{2};
constexpr Seconds kLastWordsTimeout{2};

std::string unique_run_id() {
  std::random_device random;
  std::ostringstream id;
  for (int part = 0; part < 2; ++part) {
    id << std::hex << std::setfill('0') << std::setw(8) << random();
  }
  return id.str();
}

/// A new folder for each launch, so that nodes and runs can share a --log-dir.
fs::path make_log_folder(const OutputOptions& output, std::string run_id) {
  const fs::path base = output.log_dir ? fs::absolute(*output.log_dir) : fs::temp_directory_path();
  std::ranges::replace(run_id, '/', '_');
  std::string folder = base / (run_id + "_XXXXXX");
  std::error_code error;
  fs::create_directories(base, error);
  if (!error && mkdtemp(folder.data()) == nullptr) error.assign(errno, std::generic_category());
  if (error) {
    throw UsageError(concat("cannot make a folder for logs in ", base, " (", error.message(),
                            "); choose another --log-dir"));
  }
  return folder;
}

FileDescriptor open_signals() {
  const sigset_t signals = relayed_signals();
  return FileDescriptor(
      checked(signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK), "cannot receive signals"));
}

class Supervisor {
 public:
  Supervisor(const Job& job, int lifeline)
      : job_(job), node_(job.plan.workers.front().place), lifeline_(lifeline) {}

  int run() {
    int exit_code = kExitFailure;
    try {
      exit_code = run_attempts();
    } catch (const UsageError& error) {
      exit_code = abandon(error, kExitUsage);
    } catch (const ProgramError& error) {
      exit_code = abandon(error, error.exit_code());
    } catch (const std::exception& error) {
      exit_code = abandon(error, kExitFailure);
    }
    finish_writing();
    return exit_code;
  }

 private:
  struct Ending {
    int exit_code = 0;
    bool may_restart = false;
  };

  int run_attempts() {
    Attempt attempt{.run_id = job_.plan.picks_run_id ? unique_run_id() : node_.run_id};
    if (job_.output.writes_files()) {
      attempt.log_folder = make_log_folder(job_.output, attempt.run_id);
      console_.say("logs are in " + attempt.log_folder->string());
    }
    int quick_failures = 0;
    for (;; ++attempt.restart_count) {
      attempt.port = hold_port();
      const Instant start = Clock::now();
      const auto [exit_code, may_restart] = run_attempt(attempt);
      if (!may_restart || attempt.restart_count == node_.max_restarts) return exit_code;
      quick_failures = Clock::now() - start < kQuickFailure ? quick_failures + 1 : 0;
      pause_before_restart(attempt.restart_count + 1, restart_delay(quick_failures));
      if (stop_signal_) return exit_code;
    }
  }

  int hold_port() {
    if (job_.plan.picks_port) {
      port_ = HeldPort::any_free();  // while the last one is still held, so that it differs
    } else if (node_.node_rank == 0 && !port_) {
      port_ = HeldPort::exactly(node_.master_port);
    }
    return port_ ? port_->number() : node_.master_port;
  }

  Ending run_attempt(const Attempt& attempt) {
    WorkerGroup group(job_, attempt, console_);
    while (!group.is_over() && !group.is_stopping()) turn(&group);
    const Instant slow = from_now(kSlowStop);
    while (group.is_stopping() && Clock::now() < slow) turn(&group, slow);
    if (group.is_stopping() && !stop_signal_) explain_slow_stop(group);
    while (!group.is_over()) turn(&group);
    return conclude(group);
  }

  Ending conclude(const WorkerGroup& group) {
    const std::vector<RankOutcome> ranks = group.outcomes();
    const std::string report = group.has_hung()
                                   ? describe_kills(ranks)
                                   : describe_outcome(ranks, job_.host, node_.nodes > 1);
    if (!report.empty()) console_.say(report);
    const int exit_code = group.has_hung() ? kExitHang : job_exit_code(ranks, stop_signal_);
    if (const auto slow = group.straggler();
        slow && (exit_code == 0 || exit_code == kExitPreempted)) {
      console_.say(describe_straggler(*slow, job_.host));
    }
    if (exit_code == kExitPreempted) console_.say(describe_preemption(ranks));
    return {exit_code, exit_code != 0 && !stop_signal_ && !is_preempted(ranks)};
  }

  void explain_slow_stop(const WorkerGroup& group) {
    const std::vector<RankOutcome> ranks = group.outcomes();
    const RankOutcome* cause = first_cause(ranks);
    const std::string why =
        cause ? concat("rank ", cause->rank, " failed") : "the ranks have ended";
    console_.say(concat(group.has_hung() ? "the job has hung" : why,
                        "; what is still running has the rest of the grace period (",
                        job_.plan.settings.text("recovery.grace_period"), " s) to stop."));
  }

  void pause_before_restart(int restart, Seconds delay) {
    console_.say(concat("restart ", restart, " of ", node_.max_restarts,
                        delay > Seconds(0) ? concat(" in ", delay.count(), " s.") : "."));
    const Instant end = from_now(delay);
    do {
      turn(nullptr, end);
    } while (!stop_signal_ && Clock::now() < end);
  }

  int abandon(const std::exception& error, int exit_code) {
    kill_descendants();
    console_.say(error.what());
    return exit_code;
  }

  // A slow reader gets everything, unless we have been told to go.
  void finish_writing() {
    Instant deadline = kNever;
    while (!console_.has_written_everything() && Clock::now() < deadline) {
      if (stop_signal_) deadline = std::min(deadline, from_now(kLastWordsTimeout));
      turn(nullptr, deadline);
    }
  }

  /// Waits for one round of events, and acts on them. `group` is null between attempts.
  void turn(WorkerGroup* group, Instant deadline = kNever) {
    Poller poller;
    poller.watch(lifeline_);
    poller.watch(signals_.get());
    poller.wake_at(deadline);
    console_.prepare(poller);
    if (group) group->prepare(poller);
    poller.wait();

    if (poller.is_ready(lifeline_)) {
      if (group) group->forward(SIGKILL);
      kill_descendants();
      _exit(kExitFailure);
    }
    signalfd_siginfo received{};
    while (poller.is_ready(signals_.get()) &&
           read(signals_.get(), &received, sizeof received) > 0) {
      on_signal(static_cast<int>(received.ssi_signo), group);
    }
    if (console_.has_lost_reader() && !stop_signal_) {
      stop_signal_ = SIGPIPE;
      if (group) group->stop(SIGTERM);
    }
    if (group) group->advance(poller);
    console_.advance(poller);
  }

  void on_signal(int signal, WorkerGroup* group) {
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

  void on_stop_signal(int signal, WorkerGroup* group) {
    if (stop_signal_) {
      const bool is_second_interrupt = signal == SIGINT && Clock::now() >= interrupt_counts_from_;
      if (group != nullptr && is_second_interrupt) group->kill();
      return;
    }
    stop_signal_ = signal;
    interrupt_counts_from_ = from_now(kSameInterrupt);
    if (group == nullptr) return;
    console_.say(concat(signal_name(signal), ": stopping; the ranks have ",
                        job_.plan.settings.text("recovery.grace_period"), " s",
                        signal == SIGINT ? " (Ctrl-C again kills them now)." : "."));
    group->stop(signal);
  }

  const Job& job_;
  const WorkerPlace& node_;
  int lifeline_;
  FileDescriptor signals_ = open_signals();
  Console console_;
  std::optional<HeldPort> port_;
  std::optional<int> stop_signal_;
  Instant interrupt_counts_from_;
};

}  // namespace

int supervise(const Job& job, int lifeline) {
  // A failed write is an error to act on, not a reason to die.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  raise_descriptor_limit();
  return Supervisor(job, lifeline).run();
}

Seconds restart_delay(int quick_failures) {
  if (quick_failures < 2) return Seconds(0);
  return std::min(Seconds(0.25) * std::exp2(quick_failures - 2), Seconds(30));
}

}  // namespace xlaunch
