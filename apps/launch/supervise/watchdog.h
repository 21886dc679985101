#pragma once

#include <functional>

namespace xlaunch {

/// Runs `supervise` in a child process with a session of its own, and returns its exit code.
///
/// A process cannot clean up after its own SIGKILL, so there are two, and the survivor kills every
/// descendant. This one, the watchdog, only relays signals. When it dies, the child's
/// `watchdog_pipe` becomes readable. The child starts with relayed_signals() blocked.
int run_with_watchdog(const std::function<int(int watchdog_pipe)>& supervise);

/// From the child: it has acted on a SIGTSTP, so this process may stop too.
void confirm_suspension();

}  // namespace xlaunch
