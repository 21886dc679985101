#pragma once

#include "apps/launch/event_loop.h"
#include "apps/launch/worker.h"

namespace xlaunch {

/// Runs this node's part of a job on several, and returns the exit code that all nodes agreed on.
int run_as_node(const Job& job, EventLoop& loop);

}  // namespace xlaunch
