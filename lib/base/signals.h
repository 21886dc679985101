#pragma once

#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <span>
#include <string>

#include "lib/base/file_descriptor.h"

namespace xlaunch {

/// Passed on, with no other effect.
inline constexpr std::array kUserSignals = {SIGUSR1, SIGUSR2};
/// Those on which a program with checkpoints saves.
inline constexpr std::array kSaveSignals = {SIGTERM, SIGINT, SIGUSR1};
/// Ctrl-Z, and the use of the terminal from the background.
inline constexpr std::array kSuspendSignals = {SIGTSTP, SIGTTIN, SIGTTOU};

/// Any other signal that would kill the launcher. The workers then get the grace period.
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

std::string signal_name(int signal);

sigset_t signal_set(std::span<const int> signals);

/// The signals that a supervisor acts on, and SIGCHLD.
sigset_t relayed_signals();

/// Blocks the signals, and returns a signalfd for them.
FileDescriptor open_signalfd(const sigset_t& signals);

}  // namespace xlaunch
