#pragma once

#include <sys/wait.h>

#include <array>
#include <csignal>
#include <map>
#include <string>

namespace xlaunch {

/// Passed on to the workers, which then have the grace period to end.
inline constexpr std::array kStopSignals = {SIGTERM, SIGINT, SIGHUP, SIGQUIT};
/// Passed on, with no other effect.
inline constexpr std::array kUserSignals = {SIGUSR1, SIGUSR2};

/// As a shell reports a death by this signal.
constexpr int exit_code_of_signal(int signal) { return 128 + signal; }

inline int exit_code_of_wait_status(int status) {
  return WIFEXITED(status) ? WEXITSTATUS(status) : exit_code_of_signal(WTERMSIG(status));
}

inline std::string signal_name(int signal) {
  static const std::map<int, const char*> names = {
      {SIGHUP, "SIGHUP"},   {SIGINT, "SIGINT"},   {SIGQUIT, "SIGQUIT"}, {SIGILL, "SIGILL"},
      {SIGTRAP, "SIGTRAP"}, {SIGABRT, "SIGABRT"}, {SIGBUS, "SIGBUS"},   {SIGFPE, "SIGFPE"},
      {SIGKILL, "SIGKILL"}, {SIGUSR1, "SIGUSR1"}, {SIGSEGV, "SIGSEGV"}, {SIGUSR2, "SIGUSR2"},
      {SIGPIPE, "SIGPIPE"}, {SIGALRM, "SIGALRM"}, {SIGTERM, "SIGTERM"}, {SIGXCPU, "SIGXCPU"},
      {SIGXFSZ, "SIGXFSZ"}, {SIGSYS, "SIGSYS"}};
  const auto found = names.find(signal);
  return found == names.end() ? "signal " + std::to_string(signal) : found->second;
}

}  // namespace xlaunch
