#pragma once

#include <string>
#include <vector>

#include "lib/environment.h"

namespace xlaunch {

struct Gpu {
  std::string id;    // what selects it in CUDA_VISIBLE_DEVICES: an index, "GPU-..." or "MIG-..."
  std::string name;  // empty when the driver does not say
};

struct Hardware {
  int cores = 1;                    // what both affinity and the cgroup's quota allow
  std::vector<Gpu> gpus;            // the visible ones, in CUDA's order
  std::string why_no_gpus;          // for an error message, when `gpus` is empty
  int tpu_chips = 0;
};

Hardware detect_hardware(const Environment& environment);

}  // namespace xlaunch
