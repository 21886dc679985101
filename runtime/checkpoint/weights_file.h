#pragma once

#include <filesystem>

#include "runtime/api/job.h"

// A model as one safetensors file. Both are collective, and make one zero3 unit whole at a time.
namespace xlaunch::detail {

void save_weights(Job& job, const NamedTensors& tensors, const std::filesystem::path& file);
void load_weights(Job& job, const NamedTensors& tensors, const std::filesystem::path& file);

}  // namespace xlaunch::detail
