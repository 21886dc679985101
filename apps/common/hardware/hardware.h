#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "apps/common/hardware/numa.h"
#include "lib/base/environment.h"

namespace xlaunch {

struct Gpu {
  std::string id;    // what selects it in CUDA_VISIBLE_DEVICES: an index, "GPU-..." or "MIG-..."
  std::string name;  // empty when the driver does not say
  std::optional<int> numa_node;
  std::vector<std::string> mig_instances;  // their UUIDs
};

inline bool is_gpu_uuid(std::string_view id) {
  return id.starts_with("GPU-") || id.starts_with("MIG-");
}

struct Hardware {
  int cores = 1;            // what both affinity and the cgroup's quota allow
  std::vector<Gpu> gpus;    // the visible ones, in CUDA's order
  std::string why_no_gpus;  // for an error message, when `gpus` is empty
  int tpu_chips = 0;
  int tpu_processes_per_chip = 1;
  std::string unknown_tpu;  // the chips' PCI id, if they are of a generation that we do not know
  // These two are filled in only if a GPU is visible.
  std::vector<Gpu> installed_gpus;  // in the driver's order, by UUID
  NumaTopology numa;

  /// What the device "auto" stands for here.
  [[nodiscard]] std::string default_device() const {
    if (!gpus.empty()) return "cuda";
    return tpu_chips > 0 ? "tpu" : "cpu";
  }
};

/// With `cpu_only` it counts only the cores: starting the GPU driver takes longer than all the rest
/// of a launch.
Hardware detect_hardware(const Environment& environment, bool cpu_only = false);

/// "16 cores, no TPU chips and 2 GPUs (0: NVIDIA H100, 1: NVIDIA H100)".
std::string describe_hardware(const Hardware& hardware);
std::string describe_tpu_chips(const Hardware& hardware);

/// "1 GPU", "2 GPUs" or "no GPUs".
std::string counted(std::size_t count, std::string_view noun);

// In what follows, `root` is the folder that holds proc/ and sys/.

/// The cores of the affinity mask, or the tightest quota of this cgroup and those above it.
int usable_cores(const std::filesystem::path& root = "/");

/// This process's cgroup folder for the controller, and its ancestors, outermost first.
struct Cgroups {
  bool is_v1 = false;
  std::vector<std::filesystem::path> folders;
};
Cgroups find_cgroups(std::string_view controller, const std::filesystem::path& root = "/");

struct TpuChips {
  int count = 0;
  int processes_per_chip = 1;
  std::string unknown_id;
};
TpuChips detect_tpu_chips(const std::filesystem::path& root = "/");

struct GpuList {
  std::vector<Gpu> gpus;
  std::string why_none;
  std::vector<Gpu> installed;
};
GpuList detect_gpus(const Environment& environment);

/// The ids that CUDA reads from a value of CUDA_VISIBLE_DEVICES: those before the first invalid
/// one, and none at all if one is repeated.
std::vector<std::string> parse_visible_devices(std::string_view value);

}  // namespace xlaunch
