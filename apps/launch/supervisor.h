#pragma once

#include "apps/launch/clock.h"
#include "apps/launch/worker.h"

namespace xlaunch {

/// Runs the job to its end, restarts included, and returns the launcher's exit code. To be called
/// through run_guarded.
int supervise(const Job& job, int lifeline);

/// The pause before a restart, after this many attempts in a row that each failed quickly.
Seconds restart_delay(int quick_failures);

}  // namespace xlaunch
