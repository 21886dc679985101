// Reports the numbers in MOCK_AFFINITY, parted by spaces, as the CPUs that a process may run on.
#include <sched.h>

#include <cerrno>
#include <cstdlib>
#include <sstream>

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): glibc's names are reserved
extern "C" int sched_getaffinity(pid_t /*pid*/, std::size_t bytes, cpu_set_t* mask) noexcept {
  const char* listed = std::getenv("MOCK_AFFINITY");  // NOLINT(concurrency-mt-unsafe)
  std::istringstream cpus(listed == nullptr ? "0" : listed);
  CPU_ZERO_S(bytes, mask);
  for (std::size_t cpu = 0; cpus >> cpu;) {
    if (cpu >= 8 * bytes) {
      errno = EINVAL;  // as the kernel answers a mask that is too small
      return -1;
    }
    CPU_SET_S(cpu, bytes, mask);
  }
  return 0;
}
