#pragma once

#include <string>

#include "apps/common/plan/plan.h"

namespace xlaunch {

/// For a person: the variables that all workers share, then each one's own, in shell syntax.
std::string plan_as_text(const LaunchPlan& plan);

/// {"workers": [{"rank": 0, "argv": [...], "env": {...}}]}
std::string plan_as_json(const std::vector<LaunchPlan>& nodes);

}  // namespace xlaunch
