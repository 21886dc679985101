#pragma once

#include "apps/status/overview.h"

namespace xlaunch::status {

/// A picture with a panel for each metric, and in it a curve for each run.
std::string as_svg(const Overview& overview);

}  // namespace xlaunch::status
