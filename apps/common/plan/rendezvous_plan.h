#pragma once

#include "apps/common/plan/devices.h"
#include "apps/common/plan/plan.h"

namespace xlaunch {

/// Settles where the launchers meet, in `plan`, and where the ranks do, in `place`.
void plan_rendezvous(const RunOptions& options, const Devices& devices, WorkerPlace& place,
                     LaunchPlan& plan);

}  // namespace xlaunch
