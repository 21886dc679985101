#pragma once

// What exit and fork mean for the plugins of this process.
namespace xlaunch::detail::xla {

/// Call it after a plugin is loaded.
void watch_exit_and_fork();

/// In a forked child, which lacks the plugins' threads, and while the process exits, when their
/// static objects may be destroyed already. What they hold is then left to the system.
bool plugins_are_gone();

/// Throws in a forked child, where a call would wait for threads that are not there.
void refuse_forked_child();

/// Exit waits for a launch while one of these lives, unless none has ended for a few seconds.
class ExitDelay {
 public:
  ExitDelay();
  ExitDelay(const ExitDelay&) = delete;
  ExitDelay& operator=(const ExitDelay&) = delete;
  ~ExitDelay();
};

}  // namespace xlaunch::detail::xla
