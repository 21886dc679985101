#pragma once

#include "apps/common/process/child_process.h"

namespace xlaunch::sweep {

/// Suspends an `xlaunch run` and its ranks until SIGCONT, even if it has only just started.
void suspend_launcher(const ChildProcess& launcher);

/// Acts on a pending suspend signal, and returns when the job is continued. The signal stays
/// pending until then, so even an immediate SIGCONT cancels it.
void suspend_self();

}  // namespace xlaunch::sweep
