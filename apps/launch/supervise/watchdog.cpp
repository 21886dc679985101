#include "apps/launch/supervise/watchdog.h"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <iostream>

#include "lib/base/error.h"
#include "lib/base/file_descriptor.h"
#include "lib/base/process_tree.h"
#include "lib/base/signals.h"

namespace xlaunch {
namespace {

constexpr int kSuspendedSignal = SIGURG;  // harmless when nobody waits for it

[[noreturn]] void become_supervisor(const std::function<int(int)>& supervise, int watchdog_pipe) {
  int exit_code = kExitFailure;
  try {
    // So that neither a signal to the launcher's group nor `killall xlaunch` kills both.
    checked(setsid(), "cannot start a session");
    prctl(PR_SET_NAME, "xl-supervisor");
    adopt_orphans();
    exit_code = supervise(watchdog_pipe);
  } catch (const std::exception& error) {
    kill_descendants();
    std::cerr << "xlaunch: " << error.what() << '\n';
  }
  _exit(exit_code);
}

/// Waits until they are, or rank 0 could still read what is typed to the shell.
void suspend_ranks(pid_t supervisor) {
  const sigset_t answer = signal_set(std::array{kSuspendedSignal});
  const timespec timeout{.tv_sec = 2};
  pthread_sigmask(SIG_BLOCK, &answer, nullptr);
  kill(supervisor, SIGTSTP);
  sigtimedwait(&answer, nullptr, &timeout);
  pthread_sigmask(SIG_UNBLOCK, &answer, nullptr);
}

/// Acts on a pending Ctrl-Z, and returns when the job is continued. The signal stays pending until
/// then, so even an immediate SIGCONT cancels it.
void suspend_if_asked(pid_t supervisor) {
  sigset_t pending;
  sigpending(&pending);
  for (const int signal : kSuspendSignals) {
    if (sigismember(&pending, signal) == 0) continue;
    suspend_ranks(supervisor);
    const sigset_t one = signal_set(std::array{signal});
    pthread_sigmask(SIG_UNBLOCK, &one, nullptr);
    pthread_sigmask(SIG_BLOCK, &one, nullptr);
    kill(supervisor, SIGCONT);
    return;
  }
}

/// The next signal to pass on, if it is positive.
int await_signal(pid_t supervisor, sigset_t signals, int descriptor) {
  pollfd any{descriptor, POLLIN, 0};
  poll(&any, 1, -1);
  // The kernel does not stop an orphaned group, such as a sweep's run, so only its ranks stop.
  if (!is_orphaned(getpid())) {
    suspend_if_asked(supervisor);
    for (const int signal : kSuspendSignals) sigdelset(&signals, signal);
  }
  siginfo_t info{};
  const timespec no_wait{};
  const int signal = sigtimedwait(&signals, &info, &no_wait);
  // Ignore a Ctrl-Z from the terminal, as there is no shell in which to type `fg`.
  return std::ranges::count(kSuspendSignals, signal) > 0 && info.si_code == SI_KERNEL ? 0 : signal;
}

/// Returns the supervisor's wait status.
int relay_signals(pid_t supervisor, const sigset_t& signals, int descriptor) {
  while (true) {
    const int signal = await_signal(supervisor, signals, descriptor);
    if (signal == SIGCHLD) {
      while (const auto child = reap_child()) {
        if (child->pid == supervisor) return child->wait_status;
      }
    } else if (signal > 0) {
      kill(supervisor, signal);
    }
  }
}

}  // namespace

void confirm_suspension() { kill(getppid(), kSuspendedSignal); }

int run_with_watchdog(const std::function<int(int)>& supervise) {
  std::signal(SIGCHLD, SIG_DFL);  // if it was left ignored, exit codes would be thrown away
  FileDescriptor signals = open_signalfd(relayed_signals());
  // A shell can hand us children that are not the job's, as in `xlaunch run ... > >(tee log)`.
  std::set<pid_t> unrelated;
  for (const Descendant& process : descendants()) unrelated.insert(process.pid);
  adopt_orphans();

  Pipe watchdog_pipe = make_pipe();
  const pid_t supervisor = checked(fork(), "cannot start the supervisor");
  if (supervisor == 0) {
    watchdog_pipe.write_end.close();
    signals.close();
    become_supervisor(supervise, watchdog_pipe.read_end.get());
  }
  const int status = relay_signals(supervisor, relayed_signals(), signals.get());
  if (WIFEXITED(status)) return WEXITSTATUS(status);
  kill_descendants(unrelated);
  std::cerr << "xlaunch: the supervising process was killed by " << signal_name(WTERMSIG(status))
            << "; every rank was killed with it.\n";
  return exit_code_of_signal(WTERMSIG(status));
}

}  // namespace xlaunch
