#pragma once

#include <set>
#include <string>
#include <string_view>

namespace xlaunch {

/// Logical CPUs, by the kernel's numbers.
using CpuSet = std::set<int>;

/// The kernel's notation, as in "0-3,8". Empty for any other text.
CpuSet parse_cpu_list(std::string_view text);
std::string cpu_list(const CpuSet& cpus);

/// The calling thread's affinity. Empty if the kernel does not tell.
CpuSet allowed_cpus();

/// While it lives, the calling thread runs on these CPUs, and a child that it starts keeps them.
class ScopedAffinity {
 public:
  /// An empty set changes nothing. Throws std::system_error if the kernel refuses.
  explicit ScopedAffinity(const CpuSet& cpus);
  ScopedAffinity(const ScopedAffinity&) = delete;
  ScopedAffinity& operator=(const ScopedAffinity&) = delete;
  ~ScopedAffinity();

 private:
  CpuSet before_;
};

}  // namespace xlaunch
