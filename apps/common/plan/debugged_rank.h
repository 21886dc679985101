#pragma once

#include "apps/common/plan/plan.h"

namespace xlaunch {

/// For --debug-rank: the ranks wait as long as the settings allow, and none is started again.
void turn_off_timeouts(Settings& settings);

/// Throws UsageError if the job has no such rank.
void check_debug_rank(const LaunchPlan& plan);

}  // namespace xlaunch
