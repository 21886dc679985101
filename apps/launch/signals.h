#pragma once

#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <map>
#include <string>

namespace xlaunch {

/// Passed on, with no other effect.
inline constexpr std::array kUserSignals = {SIGUSR1, SIGUSR2};
/// Those on which a program with checkpoints saves.
inline constexpr std::array kSaveSignals = {SIGTERM, SIGINT, SIGUSR1};
/// Ctrl-Z, and the use of the terminal from the background.
inline constexpr std::array kSuspendSignals = {SIGTSTP, SIGTTIN, SIGTTOU};

/// Any other that would kill the launcher. The workers then have the grace period to end.
constexpr bool is_stop_signal(int signal) {
  constexpr std::array kNotOurs = {SIGCHLD, SIGCONT, SIGURG, SIGWINCH, SIGSTOP, SIGKILL};
  return std::ranges::count(kNotOurs, signal) + std::ranges::count(kUserSignals, signal) +
             std::ranges::count(kSuspendSignals, signal) ==
         0;
}

/// What the workers get when the launcher is stopped by this one.
constexpr int signal_for_ranks(int signal) {
  return std::ranges::count(kSaveSignals, signal) > 0 ? signal : SIGTERM;
}

/// As a shell reports a death by this signal.
constexpr int exit_code_of_signal(int signal) { return 128 + signal; }

inline int exit_code_of_wait_status(int status) {
  return WIFEXITED(status) ? WEXITSTATUS(status) : exit_code_of_signal(WTERMSIG(status));
}

inline std::string signal_name(int signal) {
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

}  // namespace xlaunch
