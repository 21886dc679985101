#pragma once

#include "apps/common/plan/plan.h"
#include "apps/doctor/findings.h"

// What can be learnt without starting a job.
namespace xlaunch {

void report_versions(Findings& findings);
void check_limits(const LaunchPlan& plan, Findings& findings);
/// `environment` is the one that the workers get.
void check_network(const LaunchPlan& plan, const Environment& environment, Findings& findings);

}  // namespace xlaunch
