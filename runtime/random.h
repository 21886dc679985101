#pragma once

#include <ATen/core/Generator.h>
#include <ATen/core/Tensor.h>

#include <cstdint>
#include <initializer_list>
#include <vector>

namespace xlaunch::detail {

/// A seed that depends on every part. Stored runs rely on it, so it may never change.
std::uint64_t mix_seed(std::initializer_list<std::uint64_t> parts);

/// Seeds libtorch's generators for the CPU and the device.
void seed_generators(c10::Device device, std::uint64_t seed);

/// Gives a rank a stream of its own, derived from the present seed. Rank 0 keeps its stream, and so
/// draws what a plain program would.
void part_generators(c10::Device device, int rank);

/// The state of those generators.
struct RandomState {
  static RandomState of(c10::Device device);
  void restore() const;

  std::vector<std::pair<at::Generator, at::Tensor>> states;
};

}  // namespace xlaunch::detail
