#pragma once

#include "runtime/parallel/registry.h"

// Between a torch::nn::Module and the registry.
namespace xlaunch::detail {

/// Moves the module to the device, and adds its tensors to the registry. Collective.
std::shared_ptr<ParameterSet> prepare_module(const std::shared_ptr<torch::nn::Module>& module,
                                             Registry& registry, const SetOptions& options);

NamedTensors parameters_of(const torch::nn::Module& module);
NamedTensors buffers_of(const torch::nn::Module& module, bool recurses = true);
/// `parameters_of`, which also notes in the set those that the module has gained.
NamedTensors refresh_parameters(const torch::nn::Module& module, const Registry& registry,
                                ParameterSet& set);

}  // namespace xlaunch::detail
