#pragma once

#include <ATen/core/Generator.h>
#include <ATen/core/Tensor.h>

#include <cstdint>
#include <initializer_list>
#include <vector>

namespace xlaunch::detail {

/// A seed that depends on every part. Stored runs rely on it, so it may never change.
constexpr std::uint64_t mix_seed(std::initializer_list<std::uint64_t> parts) {
  std::uint64_t state = 0;
  for (const std::uint64_t part : parts) {  // SplitMix64's constants
    state = (state ^ part) + 0x9e3779b97f4a7c15;
    state = (state ^ (state >> 30U)) * 0xbf58476d1ce4e5b9;
    state = (state ^ (state >> 27U)) * 0x94d049bb133111eb;
    state ^= state >> 31U;
  }
  return state;
}

/// Seeds libtorch's generators for the CPU and the device.
void seed_generators(c10::Device device, std::uint64_t seed);

/// Whether the program has seeded libtorch with another seed than this, since `seed_generators` or
/// before its first call. For rank 0, before any resume: otherwise the runtime changes the seed
/// too.
bool has_other_seed(std::uint64_t seed);

/// Gives a rank a stream of its own, derived from the present seed. Rank 0 keeps its stream, and so
/// draws what a plain program would.
void seed_generators_by_rank(c10::Device device, int rank);

/// The state of those generators.
struct RandomState {
  static RandomState of(c10::Device device);
  void restore() const;

  struct Entry {
    std::string name;  // in checkpoints: "cpu" or "cuda"
    at::Generator generator;
    at::Tensor state;
  };
  std::vector<Entry> entries;
};

/// For code with no runtime at hand: the accelerator of these tensors, or else of the process.
c10::Device device_in_use(at::TensorList tensors);

}  // namespace xlaunch::detail
