#include "apps/launch/supervise/watchdog.h"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <iostream>

#include "apps/common/process/process_tree.h"
#include "apps/common/process/signals.h"
#include "lib/base/error.h"
#include "lib/base/file_descriptor.h"

namespace xlaunch {
namespace {

constexpr int kSuspendedSignal = SIGURG;  // harmless when nobody waits for it

[[noreturn]] void become_supervisor(const std::function<int(int)>& supervise, int lifeline) {
  int exit_code = kExitFailure;
  try {
    // Neither a signal to the launcher's group nor `killall xlaunch` then takes both at once.
    checked(setsid(), "cannot start a session");
    prctl(PR_SET_NAME, "xl-supervisor");
    adopt_orphans();
    exit_code = supervise(lifeline);
  } catch (const std::exception& error) {
    kill_descendants();
    std::cerr << "xlaunch: " << error.what() << '\n';
  }
  _exit(exit_code);
}

/// Waits for it, or rank 0 could still read what is typed to the shell.
void have_ranks_suspended(pid_t supervisor) {
  const sigset_t answer = signal_set(std::array{kSuspendedSignal});
  const timespec patience{.tv_sec = 2};
  pthread_sigmask(SIG_BLOCK, &answer, nullptr);
  kill(supervisor, SIGTSTP);
  sigtimedwait(&answer, nullptr, &patience);
  pthread_sigmask(SIG_UNBLOCK, &answer, nullptr);
}

/// Stops as a pending Ctrl-Z would have stopped us, and returns when the job is continued. The
/// signal is never taken off the queue, so a SIGCONT cancels it however soon that comes.
void suspend_if_asked(pid_t supervisor) {
  sigset_t pending;
  sigpending(&pending);
  for (const int signal : kSuspendSignals) {
    if (sigismember(&pending, signal) == 0) continue;
    have_ranks_suspended(supervisor);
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
  // The kernel does not stop an orphaned group, such as a sweep's run. Its ranks pause all the
  // same.
  if (!is_orphaned(getpid())) {
    suspend_if_asked(supervisor);
    for (const int signal : kSuspendSignals) sigdelset(&signals, signal);
  }
  siginfo_t info{};
  const timespec no_wait{};
  const int signal = sigtimedwait(&signals, &info, &no_wait);
  // But not for a key, as there is no shell in which to type `fg`.
  return std::ranges::count(kSuspendSignals, signal) > 0 && info.si_code == SI_KERNEL ? 0 : signal;
}

/// Returns the supervisor's wait status.
int relay_signals(pid_t supervisor, const sigset_t& signals, int descriptor) {
  while (true) {
    const int signal = await_signal(supervisor, signals, descriptor);
    if (signal == SIGCHLD) {
      int status = 0;
      while (const pid_t child = reap_child(&status)) {
        if (child == supervisor) return status;
      }
    } else if (signal > 0) {
      kill(supervisor, signal);
    }
  }
}

}  // namespace

void confirm_suspension() { kill(getppid(), kSuspendedSignal); }

int run_guarded(const std::function<int(int)>& supervise) {
  std::signal(SIGCHLD, SIG_DFL);  // if it was left ignored, exit codes would be thrown away
  FileDescriptor signals = open_signalfd(relayed_signals());
  // A shell can hand us children that are not the job's, as in `xlaunch run ... > >(tee log)`.
  std::set<pid_t> strangers;
  for (const Descendant& process : descendants()) strangers.insert(process.pid);
  adopt_orphans();

  Pipe lifeline = make_pipe();
  const pid_t supervisor = checked(fork(), "cannot start the supervisor");
  if (supervisor == 0) {
    lifeline.write_end.close();
    signals.close();
    become_supervisor(supervise, lifeline.read_end.get());
  }
  const int status = relay_signals(supervisor, relayed_signals(), signals.get());
  if (WIFEXITED(status)) return WEXITSTATUS(status);
  kill_descendants(strangers);
  std::cerr << "xlaunch: the supervising process was killed by " << signal_name(WTERMSIG(status))
            << "; every rank was killed with it.\n";
  return exit_code_of_signal(WTERMSIG(status));
}

}  // namespace xlaunch
