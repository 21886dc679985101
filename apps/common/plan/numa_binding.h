#pragma once

#include <optional>
#include <string>
#include <vector>

#include "apps/common/plan/devices.h"

namespace xlaunch {

/// What hardware.numa_binding comes to on this node.
struct NumaBinding {
  std::vector<CpuSet> cpus;  // by local rank, any two equal or disjoint; none if no rank is bound
  /// Why the mode that was asked for cannot take effect; a dry run goes on regardless.
  std::optional<std::string> blocker;
};

/// `environment` is that of the workers.
NumaBinding choose_numa_binding(const Settings& settings, const Hardware& hardware,
                                const Devices& devices, const Environment& environment);

}  // namespace xlaunch
