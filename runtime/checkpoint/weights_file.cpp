#include "runtime/checkpoint/weights_file.h"

#include <ATen/ops/empty.h>

#include <cmath>
#include <set>

#include "lib/base/atomic_file.h"
#include "lib/base/text.h"
#include "lib/checkpoint/safetensors.h"
#include "runtime/checkpoint/tensor_types.h"
#include "runtime/parallel/aliases.h"
#include "runtime/tensor/finite.h"
#include "runtime/tensor/memory_order.h"

namespace xlaunch::detail {
namespace {

void check_fit(const store::SafetensorsReader& reader, const NamedTensors& tensors,
               const std::filesystem::path& file) {
  std::set<std::string> names;
  std::set<const void*> found;  // Python stores a tied weight under one of its names
  for (const auto& [name, tensor] : tensors) {
    names.insert(name);
    const auto stored = reader.tensors().find(name);
    if (stored == reader.tensors().end()) continue;
    found.insert(id_of(tensor));
    type_of(name, stored->second);
    if (stored->second.shape == tensor.sizes()) continue;
    throw std::invalid_argument(concat(quote(name), " is ", describe(stored->second), " in ",
                                       file.string(), ", but ", describe(info_of(name, tensor)),
                                       " in the model"));
  }
  for (const auto& [name, tensor] : tensors) {
    if (found.contains(id_of(tensor))) continue;
    throw std::invalid_argument(concat(file.string(), " lacks the model's ", quote(name)));
  }
  for (const auto& [name, info] : reader.tensors()) {
    if (!names.contains(name))
      throw std::invalid_argument(
          concat("the model has no place for ", quote(name), " of ", file.string()));
  }
}

bool has_diverged(const Registry& registry, const at::Tensor& tensor, const at::Tensor& values) {
  const Parameter* parameter = registry.find(tensor);
  if (parameter == nullptr) return !registry.may_hold_nan(tensor) && holds_nan(values);
  return std::isfinite(parameter->first_sum.read()) && !is_finite(values);
}

}  // namespace

void save_weights(Registry& registry, DriftCheck& drift, const NamedTensors& tensors,
                  const std::filesystem::path& file) {
  const Communicator& world = *registry.layout.world;
  require_local_path(file);
  world.agree("the saving of a model");
  registry.adopt_replaced();
  drift.check("the saving of a model", DriftCheck::Occasion::kResult);
  const bool would_replace = world.rank() == 0 && std::filesystem::exists(file);
  double first_diverged = 0;  // from 1
  std::vector<std::pair<std::string, store::TensorInfo>> infos;
  for (const auto& [name, tensor] : tensors) infos.emplace_back(name, info_of(name, tensor));
  std::optional<store::SafetensorsWriter> writer;
  if (world.rank() == 0) writer.emplace(file, infos);
  {
    const Scope gathering = registry.gatherer.gather_on_use(ParameterGatherer::Phase::kForward);
    std::size_t written = 0;
    for (const auto& [name, tensor] : tensors) {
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
      concat(quote(tensors[static_cast<std::size_t>(first_diverged) - 1].first),
             " holds NaN or an infinity, so ", file.string(),
             " is kept as it was; try a lower learning rate, or save to a new "
             "file to look at the weights"));
}

void load_weights(Registry& registry, const NamedTensors& tensors,
                  const std::filesystem::path& file) {
  const Communicator& world = *registry.layout.world;
  world.agree("the loading of a model");
  registry.adopt_replaced();
  const store::SafetensorsReader reader(file);
  check_fit(reader, tensors, file);
  const Scope gathering = registry.gatherer.gather_on_use(ParameterGatherer::Phase::kForward);
  for (const auto& [name, tensor] : tensors) {
    const auto stored = reader.tensors().find(name);
    if (stored == reader.tensors().end() || tensor.numel() == 0) continue;
    const at::Tensor values = at::empty(tensor.sizes(), type_of(name, stored->second));
    reader.read(name, 0, values.numel(), values.data_ptr());
    if (Parameter* parameter = registry.find(tensor)) expire_old_views(*parameter);
    overwrite(tensor, values);
  }
}

}  // namespace xlaunch::detail
