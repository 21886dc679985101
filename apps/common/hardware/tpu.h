#pragma once

#include <array>
#include <string>
#include <vector>

#include "lib/base/environment.h"
#include "lib/contract/settings.h"

// Pure functions: nothing here touches a device, resolves a name or asks a metadata service.
namespace xlaunch {

/// The shape of a slice that runs one process on each chip, or on each of a TPU7x chip's two
/// devices.
struct TpuTopology {
  std::string type;                               // empty when only the chips of one host are known
  std::array<int, 3> process_bounds = {1, 1, 1};  // in chips
  int hosts = 1;
  int chips_per_host = 1;
  int processes_per_chip = 1;

  [[nodiscard]] int processes_per_host() const { return chips_per_host * processes_per_chip; }
};

/// A slice, and which of its hosts this machine is.
struct TpuSlice {
  TpuTopology topology;
  std::vector<std::string> host_names;  // in worker order; "localhost" for a slice of one host
  int worker_id = 0;
};

/// From the [tpu] settings, else TPU_ACCELERATOR_TYPE, TPU_HOST_BOUNDS and
/// TPU_CHIPS_PER_HOST_BOUNDS, else one host with `detected_chips`. Throws UsageError.
TpuTopology tpu_topology(const Settings& settings, const Environment& environment,
                         int detected_chips, int detected_processes_per_chip = 1);

/// Adds the hosts (tpu.hosts, else TPU_WORKER_HOSTNAMES) and the worker (cluster.node_rank, else
/// TPU_WORKER_ID). Throws UsageError when they are missing, or they or cluster.nodes do not fit.
TpuSlice tpu_slice(const Settings& settings, const Environment& environment, int detected_chips,
                   int detected_processes_per_chip = 1);

/// What libtpu needs in the process that owns device `local_rank`. These replace inherited values.
Environment tpu_worker_env(const TpuSlice& slice, int local_rank);

}  // namespace xlaunch
