#include <set>

#include "lib/text.h"
#include "runtime/checkpoint/part.h"
#include "runtime/checkpoint/tensor_types.h"
#include "runtime/memory_order.h"

namespace xlaunch::detail {

void save_piece(Snapshot& snapshot, const std::string& name, const Parameter& parameter,
                const at::Tensor& piece) {
  if (piece.sizes() != parameter.piece.sizes()) {
    throw std::invalid_argument(concat(quote(name), " is ", piece.sizes(),
                                       ", but must have its parameter's shape, ",
                                       parameter.piece.sizes()));
  }
  const Layout& layout = parameter.bucket->layout();
  const auto& holders = layout.sharded == Sharded::kNothing ? layout.world : layout.replicas;
  const at::Tensor values =
      piece.strides() == parameter.piece.strides()
          ? piece
          : piece.new_empty_strided(piece.sizes(), parameter.piece.strides()).copy_(piece);
  snapshot.add_run(
      name, parameter.tensor, in_memory_order(values),
      parameter.bucket->owned_range(parameter).first,
      holders ? Snapshot::Holders{holders->rank(), holders->size()} : Snapshot::Holders{});
}

void load_piece(const Stored& stored, const std::string& name, const Parameter& parameter,
                const at::Tensor& piece) {
  const auto [start, count] = parameter.bucket->owned_range(parameter);
  in_memory_order(piece).copy_(stored.run(name, parameter.tensor, start, count));
}

Part model_part(Job& job, const std::string& name, const NamedTensors& tensors) {
  NamedTensors distinct;
  std::map<std::string, std::string> aliases;
  std::map<const void*, std::string> first_names;
  for (const auto& [own_name, tensor] : tensors) {
    const std::string full_name = concat(name, '/', own_name);
    const auto [first, is_new] = first_names.emplace(tensor.unsafeGetTensorImpl(), full_name);
    if (is_new) {
      distinct.emplace_back(full_name, tensor);
    } else {
      aliases[full_name] = first->second;
    }
  }
  const auto save = [&job, distinct, aliases](Snapshot& snapshot) {
    snapshot.manifest.aliases.insert(aliases.begin(), aliases.end());
    for (const auto& [full_name, tensor] : distinct) {
      if (const Parameter* parameter = job.engine.registry.find(tensor)) {
        save_piece(snapshot, full_name, *parameter, parameter->piece);
      } else if (job.world->rank() == 0) {
        snapshot.add_own(full_name, tensor);
      }
    }
  };
  const auto check = [name, distinct](const Stored& stored) {
    std::set<std::string> ours;
    for (const auto& [full_name, tensor] : distinct) {
      stored.require_like(full_name, tensor);
      ours.insert(full_name);
    }
    for (const std::string& rest : stored.names_under(name + '/')) {
      if (!ours.contains(concat(name, '/', rest)))
        stored.refuse(concat(name, " has no ", quote(rest), " here"));
    }
  };
  const auto load = [&job, distinct](const Stored& stored) {
    for (const auto& [full_name, tensor] : distinct) {
      if (const Parameter* parameter = job.engine.registry.find(tensor)) {
        load_piece(stored, full_name, *parameter, parameter->piece);
      } else {
        tensor.detach().copy_(stored.whole(full_name));
      }
    }
  };
  return {name, save, check, load};
}

}  // namespace xlaunch::detail
