#pragma once

#include <map>
#include <optional>
#include <string_view>
#include <vector>

#include "apps/common/hardware/cpu_set.h"

namespace xlaunch {

struct NumaNode {
  CpuSet cpus;  // those that are online; none for a node of memory alone
  std::optional<int> socket;
};

/// What /sys does not tell is left empty.
struct NumaTopology {
  std::map<int, NumaNode> nodes;  // by the kernel's numbers
  CpuSet allowed;                 // this process's affinity
  std::vector<CpuSet> cores;      // the threads of each physical core, lowest CPU first
  std::vector<CpuSet> caches;     // the same for each last-level cache

  [[nodiscard]] CpuSet online() const;
};

NumaTopology read_numa_topology();

/// For an address such as "0000:1b:00.0". Nothing where the firmware does not say, as in most VMs.
std::optional<int> numa_node_of(std::string_view pci_address);

}  // namespace xlaunch
