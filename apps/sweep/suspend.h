#pragma once

#include "apps/common/process/child_process.h"

namespace xlaunch::sweep {

/// Pauses an `xlaunch run` and its ranks until it gets SIGCONT, even if it has only just started.
void pause_launcher(const ChildProcess& launcher);

/// Lets the pending one of those signals stop us, and returns when the job is continued. As it is
/// never taken off the queue, a SIGCONT cancels it however soon that comes.
void pause_self();

}  // namespace xlaunch::sweep
