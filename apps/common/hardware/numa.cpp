#include "apps/common/hardware/numa.h"

#include "apps/common/hardware/sysfs.h"
#include "lib/base/text.h"

namespace xlaunch {
namespace fs = std::filesystem;
namespace {

fs::path folder_of_cpu(int cpu) { return concat("/sys/devices/system/cpu/cpu", cpu); }

/// The kernel writes -1 for what it does not know.
std::optional<int> known_number(const fs::path& file) {
  const std::int64_t number = parse_integer(first_word(file)).value_or(-1);
  return number < 0 ? std::nullopt : std::optional(static_cast<int>(number));
}

CpuSet sharing_a_core(int cpu) {
  return parse_cpu_list(first_word(folder_of_cpu(cpu) / "topology/thread_siblings_list"));
}

CpuSet sharing_the_last_cache(int cpu) {
  CpuSet sharing;
  int highest = 0;
  std::error_code no_caches;
  for (const auto& cache : fs::directory_iterator(folder_of_cpu(cpu) / "cache", no_caches)) {
    const int level = known_number(cache.path() / "level").value_or(0);
    if (level <= highest || first_word(cache.path() / "type") == "Instruction") continue;
    highest = level;
    sharing = parse_cpu_list(first_word(cache.path() / "shared_cpu_list"));
  }
  return sharing;
}

/// Asks only about the first CPU of each group, as a large machine has thousands of these files.
std::vector<CpuSet> group_cpus(CpuSet left, CpuSet (*group_of)(int)) {
  std::vector<CpuSet> groups;
  while (!left.empty()) {
    const CpuSet& group = groups.emplace_back(group_of(*left.begin()));
    if (!group.contains(*left.begin())) return {};
    for (const int cpu : group) left.erase(cpu);
  }
  return groups;
}

}  // namespace

CpuSet NumaTopology::online() const {
  CpuSet all;
  for (const auto& [number, node] : nodes) all.insert(node.cpus.begin(), node.cpus.end());
  return all;
}

NumaTopology read_numa_topology() {
  NumaTopology topology{.allowed = allowed_cpus()};
  const fs::path nodes = "/sys/devices/system/node";
  for (const int number : parse_cpu_list(first_word(nodes / "online"))) {
    NumaNode& node = topology.nodes[number];
    node.cpus = parse_cpu_list(first_word(nodes / concat("node", number) / "cpulist"));
    if (node.cpus.empty()) continue;
    node.socket = known_number(folder_of_cpu(*node.cpus.begin()) / "topology/physical_package_id");
  }
  topology.cores = group_cpus(topology.online(), sharing_a_core);
  topology.caches = group_cpus(topology.online(), sharing_the_last_cache);
  return topology;
}

std::optional<int> numa_node_of(std::string_view pci_address) {
  return known_number(fs::path("/sys/bus/pci/devices") / pci_address / "numa_node");
}

}  // namespace xlaunch
