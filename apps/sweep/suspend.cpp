#include "apps/sweep/events.h"

#include <sys/wait.h>

#include <fstream>

#include "lib/base/signals.h"
#include "lib/base/text.h"

namespace xlaunch::sweep {
namespace {

/// False if /proc does not tell.
bool would_miss_sigtstp(pid_t stopped) {
  std::ifstream status(concat("/proc/", stopped, "/status"));
  for (std::string word; status >> word;) {
    if (std::uint64_t blocked = 0; word == "SigBlk:" && status >> std::hex >> blocked)
      return (blocked >> (SIGTSTP - 1) & 1U) == 0;
  }
  return false;
}

}  // namespace

// A launcher has no terminal, so the kernel drops SIGTSTP until it has blocked that signal. It has
// no ranks before then, so it can simply stay stopped.
void suspend_launcher(const ChildProcess& launcher) {
  launcher.signal_group(SIGSTOP);
  siginfo_t state{};
  waitid(P_PID, launcher.pid(), &state, WSTOPPED | WEXITED | WNOWAIT);
  if (would_miss_sigtstp(launcher.pid())) return;
  launcher.signal_group(SIGCONT);
  launcher.signal_group(SIGTSTP);
}

void suspend_self() {
  const sigset_t signals = signal_set(kSuspendSignals);
  pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  // The kernel does not stop an orphaned group. With no terminal, though, the signal was sent on
  // purpose, and its sender can send SIGCONT too.
  const FileDescriptor terminal(open("/dev/tty", O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  sigset_t pending;
  sigpending(&pending);
  if (!terminal.is_open() && sigismember(&pending, SIGCONT) == 0) raise(SIGSTOP);
}

}  // namespace xlaunch::sweep
