#include "apps/launch/guardian.h"

#include <sys/prctl.h>
#include <sys/wait.h>

#include <iostream>

#include "apps/launch/process_tree.h"
#include "apps/launch/signals.h"
#include "lib/error.h"
#include "lib/file_descriptor.h"

namespace xlaunch {
namespace {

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

/// Stops as Ctrl-Z would have stopped us, and returns when the shell continues the job.
void suspend_self() {
  sigset_t stop;
  sigemptyset(&stop);
  sigaddset(&stop, SIGTSTP);
  raise(SIGTSTP);
  pthread_sigmask(SIG_UNBLOCK, &stop, nullptr);
  pthread_sigmask(SIG_BLOCK, &stop, nullptr);
}

/// Returns the supervisor's wait status.
int relay_signals(pid_t supervisor, const sigset_t& signals) {
  while (true) {
    const int signal = sigwaitinfo(&signals, nullptr);
    if (signal == SIGCHLD) {
      int status = 0;
      while (const pid_t child = reap_child(&status)) {
        if (child == supervisor) return status;
      }
    } else if (signal > 0) {
      kill(supervisor, signal);
    }
    if (signal == SIGTSTP) {
      suspend_self();
      kill(supervisor, SIGCONT);
    }
  }
}

}  // namespace

sigset_t relayed_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : kStopSignals) sigaddset(&signals, signal);
  for (const int signal : kUserSignals) sigaddset(&signals, signal);
  for (const int signal : {SIGCHLD, SIGTSTP, SIGCONT, SIGWINCH}) sigaddset(&signals, signal);
  struct sigaction hangup{};
  sigaction(SIGHUP, nullptr, &hangup);
  if (hangup.sa_handler == SIG_IGN) sigdelset(&signals, SIGHUP);  // under nohup
  return signals;
}

int run_guarded(const std::function<int(int)>& supervise) {
  std::signal(SIGCHLD, SIG_DFL);  // if it was left ignored, exit codes would be thrown away
  const sigset_t signals = relayed_signals();
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  // A shell can hand us children that are not the job's, as in `xlaunch run ... > >(tee log)`.
  std::set<pid_t> strangers;
  for (const Descendant& process : descendants()) strangers.insert(process.pid);
  adopt_orphans();

  Pipe lifeline = make_pipe();
  const pid_t supervisor = checked(fork(), "cannot start the supervisor");
  if (supervisor == 0) {
    lifeline.write_end.close();
    become_supervisor(supervise, lifeline.read_end.get());
  }
  const int status = relay_signals(supervisor, signals);
  if (WIFEXITED(status)) return WEXITSTATUS(status);
  kill_descendants(strangers);
  std::cerr << "xlaunch: the supervising process was killed by " << signal_name(WTERMSIG(status))
            << "; every rank was killed with it.\n";
  return exit_code_of_signal(WTERMSIG(status));
}

}  // namespace xlaunch
