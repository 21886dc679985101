#include "apps/common/hardware/cpu_set.h"

#include <sched.h>

#include <array>
#include <vector>

#include "lib/base/file_descriptor.h"
#include "lib/base/text.h"

namespace xlaunch {
namespace {

// One cpu_set_t holds only 1024, and a kernel is built for at most 8192.
constexpr int kMostCpus = 16 * CPU_SETSIZE;
using AffinityMask = std::array<cpu_set_t, kMostCpus / CPU_SETSIZE>;

int set_affinity(const CpuSet& cpus) {
  AffinityMask mask{};
  for (const int cpu : cpus) CPU_SET_S(cpu, sizeof mask, mask.data());
  return sched_setaffinity(0, sizeof mask, mask.data());
}

}  // namespace

CpuSet parse_cpu_list(std::string_view text) {
  CpuSet cpus;
  for (const std::string& range : split(text, ',')) {
    const std::size_t dash = range.find('-');
    const auto first = parse_integer(range.substr(0, dash));
    const auto last = dash == std::string::npos ? first : parse_integer(range.substr(dash + 1));
    if (!first || !last || *last >= kMostCpus) return {};
    for (std::int64_t cpu = *first; cpu <= *last; ++cpu) cpus.insert(static_cast<int>(cpu));
  }
  return cpus;
}

std::string cpu_list(const CpuSet& cpus) {
  std::vector<std::string> ranges;
  for (const int cpu : cpus) {
    if (!cpus.contains(cpu - 1)) {
      ranges.push_back(std::to_string(cpu));
    } else if (!cpus.contains(cpu + 1)) {
      ranges.back() += concat('-', cpu);
    }
  }
  return join(ranges, ",");
}

CpuSet allowed_cpus() {
  AffinityMask mask{};
  sched_getaffinity(0, sizeof mask, mask.data());
  CpuSet cpus;
  for (int cpu = 0; cpu < kMostCpus; ++cpu) {
    if (CPU_ISSET_S(cpu, sizeof mask, mask.data()) != 0) cpus.insert(cpu);
  }
  return cpus;
}

ScopedAffinity::ScopedAffinity(const CpuSet& cpus) {
  if (cpus.empty()) return;
  before_ = allowed_cpus();
  const std::string failure =
      concat("cannot bind a rank to CPUs ", cpu_list(cpus), " (--numa-binding none binds no rank)");
  checked(set_affinity(cpus), failure.c_str());
}

ScopedAffinity::~ScopedAffinity() {
  if (!before_.empty()) set_affinity(before_);
}

}  // namespace xlaunch
