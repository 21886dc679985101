#pragma once

#include <functional>

namespace xlaunch {

/// Runs `supervise` in a child process with a session of its own, and returns its exit code.
///
/// A process cannot clean up after its own SIGKILL, so there are two, and whichever outlives the
/// other kills every descendant. This one, which the user sees, only relays signals. The child
/// learns of its death when `lifeline` becomes readable, and starts with relayed_signals() blocked.
int run_guarded(const std::function<int(int lifeline)>& supervise);

/// From the child: it has acted on a SIGTSTP, so this process may stop too.
void confirm_suspension();

}  // namespace xlaunch
