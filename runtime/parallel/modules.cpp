#include "runtime/parallel/modules.h"

#include <torch/nn/module.h>

#include "runtime/parallel/aliases.h"
#include "runtime/torch_compat/mapped_storage.h"

namespace xlaunch::detail {
namespace {

NamedTensors defined_in(const torch::OrderedDict<std::string, at::Tensor>& tensors) {
  NamedTensors list;
  for (const auto& item : tensors) {
    if (item.value().defined()) list.emplace_back(item.key(), item.value());
  }
  return list;
}

/// Reads the parameters that still lie in a file. Sharding copies them, so each bucket is sharded
/// before the next is read; under zero3 no rank then holds them all.
void load_mapped(const std::shared_ptr<torch::nn::Module>& module, NamedTensors parameters,
                 Registry& registry, const SetOptions& options) {
  std::unordered_set<const void*> seen;
  std::erase_if(parameters, [&](const auto& entry) {
    return !entry.second.has_storage() || !is_mapped(entry.second.storage()) ||
           !seen.insert(id_of(entry.second)).second;
  });
  const bool is_sharded = registry.layout.sharded != Sharded::kNothing;
  if (is_sharded) refuse_shared_memory(parameters);
  Device& device = registry.layout.world->device();
  for (const NamedTensors& run : pack(parameters, options.bucket_bytes)) {
    for (const auto& [name, tensor] : run) {
      copy_out_of_file(tensor.storage());
      move_in_place(tensor, device);
    }
    if (!is_sharded) continue;
    const auto set = registry.add(run, {}, options);
    if (module.use_count() > 0) set->owner = module;
    device.trim_cache();
  }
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
  load_mapped(module, parameters, registry, options);
  const auto is_known = [&](const auto& entry) { return registry.find(entry.second) != nullptr; };
  // The module's own `to` lets a recurrent layer pack its weights for cuDNN.
  if (std::ranges::none_of(parameters, is_known)) module->to(device.id);
  const NamedTensors buffers = buffers_of(*module);
  // Unlike it, this passes over the parts that are sharded already.
  for (const auto& [name, tensor] : parameters) move_in_place(tensor, device);
  for (const auto& [name, tensor] : buffers) move_in_place(tensor, device);
  auto set = registry.add(parameters, buffers, options);
  if (module.use_count() > 0) set->owner = module;
  device.end_program();
  device.trim_cache();
  return set;
}

}  // namespace xlaunch::detail
