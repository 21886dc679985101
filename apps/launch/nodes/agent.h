#pragma once

#include "apps/launch/supervise/event_loop.h"
#include "apps/launch/supervise/worker.h"

namespace xlaunch {

/// Runs this node's part of a multi-node job, and returns the exit code that all nodes agreed on.
int run_multi_node(const Job& job, EventLoop& loop);

}  // namespace xlaunch
