#pragma once

#include <cstdint>

// What a test can ask of the simulated GPUs. docs/gpu.md describes the model.
namespace sim {

/// The exit code of a process that broke a rule. It is no exception, so that nothing can catch it.
constexpr int kExitViolation = 70;

struct Counters {
  std::int64_t launches = 0;  // kernels, copies and collectives
  /// Times that the host waited for work that it did not know to be over.
  std::int64_t waits = 0;
  /// Those that left a stream empty, or were for work queued since the counters were reset.
  std::int64_t blocking_waits = 0;
  std::int64_t bytes_to_device = 0;
  std::int64_t bytes_to_host = 0;
  std::int64_t bytes_in_collectives = 0;
  std::int64_t peak_bytes = 0;  // on the fullest GPU
};

Counters counters();
void reset_counters();

/// A bit for each visible GPU on which this process has made a context.
std::uint64_t gpus_in_use();

/// Queues a kernel that never ends, on the current stream of the current GPU.
void launch_endless_kernel();

/// Lets each GPU hold this much more than it does now.
void limit_memory(std::int64_t spare_bytes);

enum class NcclFault : std::uint8_t {
  kNone,
  kFailedCall,        // the next collective throws, as for a CUDA error
  kFailedNetwork,     // the next collective is queued, and then the watchdog finds an error
  kFrozenStart,       // the process stops on entering the next start-up
  kUnreachableStart,  // the next start-up never ends, although the process lives
};

void inject(NcclFault fault);

}  // namespace sim
