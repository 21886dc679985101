#pragma once

#include <csignal>
#include <functional>
#include <optional>
#include <vector>

#include "apps/common/console/console.h"
#include "lib/base/file_descriptor.h"

#include "apps/common/process/child_process.h"

namespace xlaunch::sweep {

/// The event loop of a sweep on this machine. The runs die with this process, so while this exists,
/// no signal but SIGKILL ends it and no write blocks it.
class Events {
 public:
  Events();

  /// Returns the signals that came. A closed reader counts as one SIGPIPE. Any suspend signal is
  /// returned as SIGTSTP, until suspend_self is called.
  std::vector<int> wait();
  /// The first signal that asked for a stop.
  [[nodiscard]] std::optional<int> stop_signal() const { return stop_signal_; }

  /// Whole lines, for standard error.
  void write_errors(std::string_view lines) const { errors_.feed(lines); }
  /// Flushes standard error, then writes `output`, waiting for a slow reader unless there is a stop
  /// signal. Returns 0, or the exit code for a failed write.
  int finish(std::string output);

 private:
  std::vector<int> run_once(Poller& poller);
  /// False if it gave up. `descriptor` becomes readable with `is_done`.
  bool wait_for_reader(const std::function<bool()>& is_done, int descriptor = -1);
  void flush();

  // These come first, so that the console's thread has the signals blocked too.
  FileDescriptor signals_;
  FileDescriptor suspend_signals_;
  Console console_;
  Console::Stream errors_ = console_.open_stream(STDERR_FILENO, "");
  std::optional<int> stop_signal_;
  bool has_lost_reader_ = false;
};

bool asks_for_stop(int signal);

/// Suspends an `xlaunch run` and its ranks until SIGCONT, even if it has only just started.
void suspend_launcher(const ChildProcess& launcher);

/// Acts on a pending suspend signal, and returns when the job is continued. The signal stays
/// pending until then, so even an immediate SIGCONT cancels it.
void suspend_self();

}  // namespace xlaunch::sweep
