#pragma once

namespace xlaunch {

/// How many this process may run on, whatever its cgroup's quota.
int cores_in_affinity_mask();

}  // namespace xlaunch
