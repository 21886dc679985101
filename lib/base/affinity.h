#pragma once

namespace xlaunch {

/// The number of cores that this process may run on. It ignores any cgroup quota.
int cores_in_affinity_mask();

}  // namespace xlaunch
