#pragma once

#include <termios.h>

#include <optional>
#include <string>

#include "apps/common/plan/plan.h"
#include "apps/common/process/child_process.h"
#include "apps/launch/supervise/outcome.h"

namespace xlaunch {

/// gdb, as the process of the rank that --debug-rank names.
///
/// It uses the launcher's own standard streams. Like any rank it is outside the terminal's session,
/// so the launcher passes Ctrl-C on to it, and does its job control.
class Debugger {
 public:
  /// Why gdb cannot run this executable here, if it cannot.
  static std::optional<std::string> find_blocker(const std::string& executable,
                                                 const Environment& environment);

  Debugger();

  /// Turns the options that the plan gives, `gdb --quiet --args PROGRAM...`, into those to start.
  /// Throws UsageError.
  [[nodiscard]] ChildProcess::Options complete(ChildProcess::Options options) const;
  /// Signals the program alone, as gdb would die of it.
  static void signal_program(pid_t gdb, int signal);

  /// Gives the shell the terminal's modes of before gdb.
  void suspend();
  /// Gives gdb its own back. In the background it stops the job instead, and returns false.
  [[nodiscard]] bool resume();

  /// Replaces the way that gdb ended with the way that the program did. `stop_signal` is the one
  /// that the launcher ended it with, or 0.
  void read_outcome(RankOutcome& outcome, int stop_signal) const;

 private:
  FileDescriptor last_stop_;  // the program's wait status, which gdb writes at each stop
  FileDescriptor script_;
  std::optional<termios> shell_modes_;
  std::optional<termios> gdb_modes_;  // while suspended
};

std::string announce_debugger(const LaunchPlan& plan, const OutputOptions& output);
/// `cause` is null for a failure on another node.
std::string announce_failure_under_debugger(const RankOutcome* cause);

/// Puts the terminal's modes back as it goes out of scope, since a gdb that is killed cannot.
class SavedTerminalModes {
 public:
  SavedTerminalModes();
  SavedTerminalModes(const SavedTerminalModes&) = delete;
  SavedTerminalModes& operator=(const SavedTerminalModes&) = delete;
  ~SavedTerminalModes();

 private:
  std::optional<termios> modes_;
};

}  // namespace xlaunch
