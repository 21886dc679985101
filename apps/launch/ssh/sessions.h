#pragma once

#include <string>

#include "apps/common/plan/ssh_plan.h"
#include "apps/launch/supervise/event_loop.h"

namespace xlaunch {

/// Starts every node through ssh, carries their output here and our signals there, and returns the
/// job's exit code.
int run_sessions(const SshPlan& plan, const Environment& inherited, const std::string& secret,
                 EventLoop& loop);

}  // namespace xlaunch
