#include "lib/base/signals.h"

#include <sys/signalfd.h>

#include <map>

namespace xlaunch {

std::string signal_name(int signal) {
  static const std::map<int, const char*> names = {
      {SIGHUP, "SIGHUP"},   {SIGINT, "SIGINT"},   {SIGQUIT, "SIGQUIT"},     {SIGILL, "SIGILL"},
      {SIGTRAP, "SIGTRAP"}, {SIGABRT, "SIGABRT"}, {SIGBUS, "SIGBUS"},       {SIGFPE, "SIGFPE"},
      {SIGKILL, "SIGKILL"}, {SIGUSR1, "SIGUSR1"}, {SIGSEGV, "SIGSEGV"},     {SIGUSR2, "SIGUSR2"},
      {SIGPIPE, "SIGPIPE"}, {SIGALRM, "SIGALRM"}, {SIGTERM, "SIGTERM"},     {SIGXCPU, "SIGXCPU"},
      {SIGXFSZ, "SIGXFSZ"}, {SIGSYS, "SIGSYS"},   {SIGVTALRM, "SIGVTALRM"}, {SIGPROF, "SIGPROF"},
      {SIGIO, "SIGIO"},     {SIGPWR, "SIGPWR"}};
  const auto found = names.find(signal);
  return found == names.end() ? "signal " + std::to_string(signal) : found->second;
}

sigset_t signal_set(std::span<const int> signals) {
  sigset_t set;
  sigemptyset(&set);
  for (const int signal : signals) sigaddset(&set, signal);
  return set;
}

sigset_t relayed_signals() {
  sigset_t signals = signal_set(std::array{SIGTERM, SIGINT, SIGQUIT, SIGCHLD, SIGCONT, SIGWINCH});
  for (const int signal : kUserSignals) sigaddset(&signals, signal);
  for (const int signal : kSuspendSignals) sigaddset(&signals, signal);
  for (int signal = 1; signal < NSIG; ++signal) {
    // One that we were told to ignore, as by nohup, stays ignored.
    struct sigaction action{};
    if (is_stop_signal(signal) && sigaction(signal, nullptr, &action) == 0 &&
        action.sa_handler != SIG_IGN) {
      sigaddset(&signals, signal);
    }
  }
  return signals;
}

FileDescriptor open_signalfd(const sigset_t& signals) {
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  return FileDescriptor(
      checked(signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK), "cannot receive signals"));
}

}  // namespace xlaunch
