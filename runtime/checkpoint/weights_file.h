#pragma once

#include <filesystem>
#include <set>

#include "runtime/parallel/drift_check.h"

// A model as safetensors files. Saving and loading are collective, and make one zero3 unit whole at
// a time.
namespace xlaunch::detail {

/// The full names of those that the module and its children list as NonPersistentBuffers.
std::set<std::string> non_persistent_buffers(const torch::nn::Module& module);

void save_weights(Registry& registry, DriftCheck& drift, const NamedTensors& tensors,
                  const std::set<std::string>& non_persistent, const std::filesystem::path& path,
                  const SaveOptions& options);
LoadResult load_weights(Registry& registry, const NamedTensors& tensors,
                        const std::set<std::string>& non_persistent,
                        const std::filesystem::path& path, const LoadOptions& options);

}  // namespace xlaunch::detail
