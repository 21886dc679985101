#pragma once

#include <filesystem>

#include "runtime/parallel/drift_check.h"

// A model as one safetensors file. Both are collective, and make one zero3 unit whole at a time.
namespace xlaunch::detail {

void save_weights(Registry& registry, DriftCheck& drift, const NamedTensors& tensors,
                  const std::filesystem::path& file);
void load_weights(Registry& registry, const NamedTensors& tensors,
                  const std::filesystem::path& file);

}  // namespace xlaunch::detail
