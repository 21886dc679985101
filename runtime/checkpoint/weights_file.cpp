#include "runtime/checkpoint/weights_file.h"

#include <ATen/ops/empty.h>
#include <torch/nn/module.h>

#include <cmath>

#include "lib/base/atomic_file.h"
#include "lib/base/text.h"
#include "runtime/checkpoint/tensor_types.h"
#include "runtime/checkpoint/weights_fit.h"
#include "runtime/checkpoint/weights_writer.h"
#include "runtime/parallel/aliases.h"
#include "runtime/tensor/finite.h"
#include "runtime/tensor/memory_order.h"
#include "xlaunch/detail/module_pointer.h"

namespace xlaunch::detail {
namespace {

/// A buffer goes with its module's parameters, as batch norm's statistics must.
NamedTensors trained_among(NamedTensors tensors) {
  std::set<std::string> holders;
  for (const auto& [name, tensor] : tensors) {
    if (tensor.requires_grad()) holders.insert(module_of(name));
  }
  if (holders.empty()) {
    throw std::invalid_argument(
        "no parameter of this model requires a gradient, so only_trained would save nothing");
  }
  std::erase_if(tensors,
                [&](const auto& entry) { return !holders.contains(module_of(entry.first)); });
  return tensors;
}

struct SavePlan {
  NamedTensors sources;  // by the model's names
  store::SafetensorsWriter::Tensors stored;
  store::Aliases aliases;
};

/// A tied weight goes under its first name, which is the one that transformers keeps.
SavePlan plan_save(const Registry& registry, const NamedTensors& tensors,
                   const std::set<std::string>& non_persistent, const SaveOptions& options) {
  SavePlan plan;
  std::map<const void*, std::string> first_names;
  std::map<std::string, std::pair<std::string, const void*>> taken;
  for (const auto& [name, tensor] : options.only_trained ? trained_among(tensors) : tensors) {
    const bool is_frozen = !tensor.requires_grad() && registry.find(tensor) != nullptr;
    if (non_persistent.contains(name) || (options.only_trained && is_frozen)) continue;
    const std::string renamed = options.rename ? options.rename(name) : name;
    if (renamed.empty() || renamed == "__metadata__") {
      throw std::invalid_argument(concat(quote(name), " cannot be saved as ", quote(renamed),
                                         "; let SaveOptions::rename give it another name"));
    }
    if (const auto [other, is_free] = taken.try_emplace(renamed, name, id_of(tensor)); !is_free) {
      if (other->second.second == id_of(tensor)) continue;
      throw std::invalid_argument(concat(quote(other->second.first), " and ", quote(name),
                                         " would both be saved as ", quote(renamed),
                                         "; let SaveOptions::rename give each its own name"));
    }
    const auto [first, is_new] = first_names.emplace(id_of(tensor), renamed);
    // Python sees no tie between empty tensors, and would miss the name.
    if (is_new || tensor.numel() == 0) {
      plan.sources.emplace_back(name, tensor);
      plan.stored.emplace_back(renamed, info_of(name, tensor));
    } else {
      plan.aliases[renamed] = first->second;
    }
  }
  return plan;
}

bool has_diverged(const Registry& registry, const at::Tensor& tensor, const at::Tensor& values) {
  const Parameter* parameter = registry.find(tensor);
  if (parameter == nullptr) return !registry.may_hold_nan(tensor) && holds_nan(values);
  return std::isfinite(parameter->first_sum.read()) && !is_finite(values);
}

/// If it throws on any rank it throws on all, so that none goes on alone.
void check_on_every_rank(const Communicator& world, const std::filesystem::path& path,
                         const std::function<void()>& check) {
  std::exception_ptr failure;
  try {
    check();
  } catch (const std::exception&) {
    failure = std::current_exception();
  }
  const double failed =
      world.agree("the checking of a model's file", {failure ? world.rank() + 1.0 : 0.0}).max(0);
  if (failure) std::rethrow_exception(failure);
  if (failed == 0) return;
  throw std::runtime_error(concat("rank ", static_cast<int>(failed) - 1, " cannot load ",
                                  path.string(), "; every node needs the same files there"));
}

}  // namespace

std::set<std::string> non_persistent_buffers(const torch::nn::Module& module) {
  std::set<std::string> names;
  if (const auto* own = dynamic_cast<const NonPersistentBuffers*>(&module))
    names = own->non_persistent;
  for (const auto& child : module.named_children()) {
    for (const std::string& name : non_persistent_buffers(*child.value()))
      names.insert(concat(child.key(), '.', name));
  }
  return names;
}

void save_weights(Registry& registry, DriftCheck& drift, const NamedTensors& tensors,
                  const std::set<std::string>& non_persistent, const std::filesystem::path& path,
                  const SaveOptions& options) {
  const Communicator& world = *registry.layout.world;
  require_local_path(path);
  if (options.max_shard_bytes < 0) {
    throw std::invalid_argument(
        concat("max_shard_bytes is ", options.max_shard_bytes, "; give a size, or 0 for one file"));
  }
  world.agree("the saving of a model");
  registry.adopt_replaced();
  drift.check("the saving of a model", DriftCheck::Occasion::kResult);
  const SavePlan plan = plan_save(registry, tensors, non_persistent, options);
  std::optional<WeightsWriter> writer;
  if (world.rank() == 0) writer.emplace(path, plan.stored, plan.aliases, options.max_shard_bytes);
  const bool would_replace = writer && writer->would_replace();
  double first_diverged = 0;  // from 1
  {
    const Scope gathering = registry.gatherer.gather_on_use(ParameterGatherer::Phase::kForward);
    std::size_t written = 0;
    for (const auto& [name, tensor] : plan.sources) {
      const at::Tensor gathered = tensor.detach();
      if (!writer) continue;
      const at::Tensor dense = gathered.cpu().contiguous();
      if (would_replace && first_diverged == 0 && has_diverged(registry, tensor, dense))
        first_diverged = static_cast<double>(written + 1);
      writer->append(dense.const_data_ptr(), dense.nbytes());
      ++written;
    }
  }
  if (writer && first_diverged == 0) writer->commit();
  writer.reset();
  first_diverged = world.agree("the end of saving a model", {first_diverged}).max(0);
  if (first_diverged == 0) return;
  throw std::runtime_error(
      concat(quote(plan.sources[static_cast<std::size_t>(first_diverged) - 1].first),
             " holds NaN or an infinity, so ", path.string(),
             " is kept as it was; try a lower learning rate, or save to a new "
             "file to look at the weights"));
}

LoadResult load_weights(Registry& registry, const NamedTensors& tensors,
                        const std::set<std::string>& non_persistent,
                        const std::filesystem::path& path, const LoadOptions& options) {
  const Communicator& world = *registry.layout.world;
  world.agree("the loading of a model");
  registry.adopt_replaced();
  std::unique_ptr<WeightsReader> reader;
  WeightsFit fit;
  check_on_every_rank(world, path, [&] {
    reader = std::make_unique<WeightsReader>(path);
    fit = fit_weights(*reader, tensors, non_persistent, options);
  });
  const Scope gathering = registry.gatherer.gather_on_use(ParameterGatherer::Phase::kForward);
  for (const auto& [name, tensor] : fit.targets) {
    if (tensor.numel() == 0) continue;
    const at::Tensor values = at::empty(tensor.sizes(), type_of(name, reader->tensors().at(name)));
    reader->read(name, values.data_ptr());
    if (Parameter* parameter = registry.find(tensor)) expire_old_views(*parameter);
    overwrite(tensor, values);
  }
  return fit.left_over;
}

}  // namespace xlaunch::detail
