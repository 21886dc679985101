#pragma once

#include <optional>
#include <string>
#include <vector>

#include "apps/common/hardware/hardware.h"
#include "apps/common/hardware/tpu.h"
#include "lib/contract/settings.h"

namespace xlaunch {

/// What this node's processes compute on.
struct Devices {
  std::string kind;  // cpu, cuda, tpu or xla
  int processes = 1;
  /// The ids of the GPUs that the ranks see. A rank takes that of its local rank, modulo their
  /// count.
  std::vector<std::string> gpus;
  std::optional<std::string> visible_gpus;  // CUDA_VISIBLE_DEVICES, when hardware.gpus narrows it
  /// With MIG, each rank's CUDA_VISIBLE_DEVICES, as a process may see only one instance.
  std::vector<std::string> one_gpu_each;
  std::optional<TpuSlice> tpu;
  /// Why this machine cannot run the job; a dry run goes on regardless.
  std::optional<std::string> blocker;
};

/// Throws UsageError for settings that no machine could satisfy.
Devices choose_devices(const Settings& settings, const Hardware& hardware,
                       const Environment& environment);

}  // namespace xlaunch
