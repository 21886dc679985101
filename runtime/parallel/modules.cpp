#include "runtime/parallel/modules.h"

#include <torch/nn/module.h>

namespace xlaunch::detail {
namespace {

NamedTensors defined_in(const torch::OrderedDict<std::string, at::Tensor>& tensors) {
  NamedTensors list;
  for (const auto& item : tensors) {
    if (item.value().defined()) list.emplace_back(item.key(), item.value());
  }
  return list;
}

}  // namespace

NamedTensors parameters_of(const torch::nn::Module& module) {
  return defined_in(module.named_parameters());
}

NamedTensors buffers_of(const torch::nn::Module& module, bool recurses) {
  return defined_in(module.named_buffers(recurses));
}

NamedTensors refresh_parameters(const torch::nn::Module& module, const Registry& registry,
                                ParameterSet& set) {
  NamedTensors parameters = parameters_of(module);
  set.unprepared = parameters;
  std::erase_if(set.unprepared, [&](const auto& entry) { return registry.find(entry.second); });
  return parameters;
}

std::shared_ptr<ParameterSet> prepare_module(const std::shared_ptr<torch::nn::Module>& module,
                                             Registry& registry, const SetOptions& options) {
  Device& device = registry.layout.world->device();
  const NamedTensors parameters = parameters_of(*module);
  const auto is_known = [&](const auto& entry) { return registry.find(entry.second) != nullptr; };
  // The module's own `to` lets a recurrent layer pack its weights for cuDNN.
  if (std::ranges::none_of(parameters, is_known)) module->to(device.id);
  const NamedTensors buffers = buffers_of(*module);
  // Unlike it, this passes over the parts that are sharded already.
  for (const auto& [name, tensor] : parameters) move_in_place(tensor, device);
  for (const auto& [name, tensor] : buffers) move_in_place(tensor, device);
  auto set = registry.add(parameters, buffers, options);
  if (module.use_count() > 0) set->owner = module;
  device.trim_cache();
  return set;
}

}  // namespace xlaunch::detail
