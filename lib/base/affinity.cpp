#include "lib/base/affinity.h"

#include <sched.h>

#include <algorithm>
#include <thread>
#include <vector>

namespace xlaunch {

int cores_in_affinity_mask() {
  std::vector<cpu_set_t> mask(16);  // one cpu_set_t is too small beyond 1024 cores
  const std::size_t bytes = mask.size() * sizeof(cpu_set_t);
  if (sched_getaffinity(0, bytes, mask.data()) == 0) return CPU_COUNT_S(bytes, mask.data());
  return static_cast<int>(std::max(1U, std::thread::hardware_concurrency()));
}

}  // namespace xlaunch
