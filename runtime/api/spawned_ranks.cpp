#include "runtime/api/spawned_ranks.h"

#include <sys/prctl.h>

#include <atomic>
#include <chrono>
#include <functional>
#include <iostream>
#include <map>

#include "lib/base/error.h"
#include "lib/base/host.h"
#include "lib/base/process_tree.h"
#include "lib/base/reserved_port.h"
#include "lib/base/signals.h"
#include "lib/base/text.h"
#include "lib/contract/worker_env.h"

namespace xlaunch::detail {
namespace {

// The ranks stay in the caller's process group, so Ctrl-Z and the terminal need no relaying.
constexpr std::array kRelayedSignals = {SIGTERM, SIGINT, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2};

/// Runs `work` in a child that gets `signal` when this process dies.
pid_t fork_dependent(int signal, const std::function<int()>& work) {
  const pid_t parent = getpid();
  const pid_t child = checked(fork(), "cannot start a process");
  if (child != 0) return child;
  prctl(PR_SET_PDEATHSIG, signal);
  try {
    if (getppid() == parent) _exit(work());
  } catch (const std::exception& error) {
    std::cerr << concat("xlaunch: ", error.what(), '\n');
  }
  _exit(kExitFailure);
}

std::string describe_end(int wait_status) {
  return WIFEXITED(wait_status) ? concat("exited with code ", WEXITSTATUS(wait_status))
                                : "was killed by " + signal_name(WTERMSIG(wait_status));
}

class SpawnedRanks {
 public:
  SpawnedRanks(const Settings& settings, const sigset_t& awaited)
      : settings_(settings), awaited_(awaited) {}

  void start(const std::vector<std::string>& command, int processes) {
    WorkerPlace place{.world_size = processes, .local_world_size = processes};
    place.master_port = port_.number();
    const std::string threads = concat(std::max(1, cores_in_affinity_mask() / processes));
    for (; place.rank < processes; place.local_rank = ++place.rank) {
      const pid_t pid = fork_dependent(SIGKILL, [&]() -> int {
        // NOLINTBEGIN(concurrency-mt-unsafe): a forked child has one thread
        for (const auto& [name, value] : write_worker_env(place, settings_))
          setenv(name.c_str(), value.c_str(), 1);
        setenv("OMP_NUM_THREADS", threads.c_str(), 0);
        // NOLINTEND(concurrency-mt-unsafe)
        if (place.rank != 0) dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
        pthread_sigmask(SIG_UNBLOCK, &awaited_, nullptr);
        execute(command);
      });
      running_[pid] = place.rank;
    }
  }

  int wait() {
    // In pauses, so that time spent suspended does not count.
    constexpr timespec kPause{.tv_nsec = 100'000'000};
    while (!running_.empty() && (!seconds_left_ || *seconds_left_ > 0)) {
      const int signal = sigtimedwait(&awaited_, nullptr, seconds_left_ ? &kPause : nullptr);
      if (signal < 0 && seconds_left_) *seconds_left_ -= 1e-9 * kPause.tv_nsec;
      if (signal > 0 && signal != SIGCHLD) relay(signal);
      while (const auto child = reap_child()) note_exit(*child);
    }
    for (const auto& [pid, rank] : running_)
      std::cerr << concat("xlaunch: rank ", rank, " (pid ", pid,
                          ") is still running; killing it\n");
    if (failure_) return *failure_;
    if (!running_.empty()) return exit_code_of_signal(SIGKILL);
    if (has_saved_) return kExitPreempted;
    return stop_signal_ ? exit_code_of_signal(*stop_signal_) : 0;
  }

 private:
  void relay(int signal) {
    const bool stops = is_stop_signal(signal);
    // Not SIGINT, which a rank may have had from the terminal, and would take for a second Ctrl-C.
    for (const auto& [pid, rank] : running_) kill(pid, stops ? SIGTERM : signal);
    if (!stops) return;
    stop_signal_ = stop_signal_.value_or(signal);
    kill_after(settings_.number("recovery.grace_period"));
  }

  void note_exit(const ChildExit& child) {
    const auto rank = running_.extract(child.pid);
    const int code = exit_code_of_wait_status(child.wait_status);
    if (!rank || code == 0) return;
    if (code == kExitPreempted) {
      has_saved_ = true;
      kill_after(settings_.number("recovery.grace_period"));
    } else if (!stop_signal_ ||
               (code != exit_code_of_signal(SIGTERM) && code != exit_code_of_signal(SIGINT))) {
      std::cerr << concat("xlaunch: rank ", rank.mapped(), " (pid ", child.pid, ") ",
                          describe_end(child.wait_status), '\n');
      failure_ = failure_.value_or(code);
      // No SIGTERM, on which they would save. The one at fault may still be printing its error.
      kill_after(3);
    }
  }

  void kill_after(double seconds) {
    seconds_left_ = std::min(seconds, seconds_left_.value_or(seconds));
  }

  const Settings& settings_;
  sigset_t awaited_;
  ReservedPort port_ = ReservedPort::any_free();
  std::map<pid_t, int> running_;
  std::optional<double> seconds_left_;
  std::optional<int> stop_signal_;
  std::optional<int> failure_;
  bool has_saved_ = false;
};

std::atomic<pid_t> awaited_child = 0;

/// Relays the signals, which are blocked so far, to `child`, and returns its exit code.
int await_and_clean_up(pid_t child, const sigset_t& signals, const std::set<pid_t>& unrelated) {
  awaited_child = child;
  // With handlers, as a library may have started threads that do not block the signals.
  for (const int signal : kRelayedSignals) {
    if (sigismember(&signals, signal) == 1)
      (void)std::signal(signal, [](int received) { kill(awaited_child, received); });
  }
  pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);

  int status = 0;
  checked(static_cast<int>(TEMP_FAILURE_RETRY(waitpid(child, &status, 0))),
          "cannot wait for the ranks");
  kill_descendants(unrelated);
  if (!WIFEXITED(status)) {
    std::cerr << concat("xlaunch: the supervising process ", describe_end(status),
                        "; every rank was killed with it\n");
  }
  return exit_code_of_wait_status(status);
}

}  // namespace

void execute(std::vector<std::string> command) {
  std::vector<char*> words(command.size() + 1);
  std::ranges::transform(command, words.begin(), [](std::string& word) { return word.data(); });
  execv(words.front(), words.data());
  throw std::system_error(errno, std::generic_category(), "cannot run " + quote(command.front()));
}

// Three processes, so that one is left to clean up after a SIGKILL, even of the caller's group.
int run_spawned_ranks(const std::vector<std::string>& command, int processes,
                      const Settings& settings) {
  (void)std::signal(SIGCHLD, SIG_DFL);  // if it was left ignored, exit codes would be thrown away
  std::set<pid_t> unrelated;
  for (const Descendant& process : descendants()) unrelated.insert(process.pid);
  adopt_orphans();

  const sigset_t not_ignored = relayed_signals();
  sigset_t awaited = signal_set(kRelayedSignals);
  sigaddset(&awaited, SIGCHLD);
  sigandset(&awaited, &awaited, &not_ignored);
  pthread_sigmask(SIG_BLOCK, &awaited, nullptr);
  const auto supervise = [&] {
    adopt_orphans();
    SpawnedRanks ranks(settings, awaited);
    ranks.start(command, processes);
    (void)std::signal(SIGPIPE, SIG_IGN);  // whoever killed the caller may have closed its output
    const int code = ranks.wait();
    kill_descendants();
    return code;
  };
  const pid_t outside_the_group = fork_dependent(SIGTERM, [&] {
    adopt_orphans();
    const pid_t supervisor = fork_dependent(SIGTERM, supervise);
    setsid();
    return await_and_clean_up(supervisor, awaited, {});
  });
  return await_and_clean_up(outside_the_group, awaited, unrelated);
}

}  // namespace xlaunch::detail
