#pragma once

#include <ATen/core/Generator.h>

#include <string>

// The GPUs that this process sees, and their registration as libtorch's CUDA device type.
namespace sim {

constexpr int kMostGpus = 64;

/// With no index, the thread's current GPU. Throws for one that is not visible.
c10::Device with_index(c10::Device gpu);

/// The same in all processes of a host, whatever each is allowed to see.
std::string physical_id(c10::Device gpu);

/// Advances a GPU's generator, and returns one for the CPU kernel that stands in for a draw.
at::Generator draw_from(const std::optional<at::Generator>& given, c10::Device gpu);

}  // namespace sim
