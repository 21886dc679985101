#include <cmath>
#include <set>

#include "lib/base/text.h"
#include "runtime/checkpoint/stateful.h"
#include "runtime/parallel/aliases.h"
#include "runtime/tensor/memory_order.h"

namespace xlaunch::detail {
namespace {

/// A model's tensors by their names in a checkpoint. A tied weight is stored under its first.
struct Listing {
  Listing(const std::string& model, const NamedTensors& tensors) {
    std::map<const void*, std::string> first_names;
    for (const auto& [own_name, tensor] : tensors) {
      const std::string full_name = concat(model, '/', own_name);
      const auto [first, is_new] = first_names.emplace(id_of(tensor), full_name);
      if (is_new) {
        distinct.emplace_back(full_name, tensor);
      } else {
        aliases[full_name] = first->second;
      }
    }
  }

  NamedTensors distinct;
  std::map<std::string, std::string> aliases;
};

void load_tensor(const CheckpointReader& stored, const std::string& name, const at::Tensor& tensor,
                 Registry& registry) {
  if (Parameter* parameter = registry.find(tensor)) {
    load_values(stored, name, *parameter);
  } else if (const at::Tensor values = stored.whole(name); values.sizes() == tensor.sizes()) {
    overwrite(tensor, values);
  } else {
    tensor.set_data(values.to(tensor.device()));
  }
}

/// The checkpoint may hold no tensor of the model but those in `ours`.
void require_no_others(const CheckpointReader& stored, const std::string& model,
                       const std::set<std::string>& ours) {
  for (const std::string& rest : stored.names_under(model + '/')) {
    if (!ours.contains(concat(model, '/', rest)))
      stored.refuse(concat(model, " has no ", quote(rest), " here"));
  }
}

void want_tensors(const Listing& listing, Registry& registry, std::vector<WantedRun>& runs) {
  for (const auto& [name, tensor] : listing.distinct) {
    const Parameter* parameter = registry.find(tensor);
    runs.push_back(parameter ? wanted_piece(name, *parameter) : WantedRun{name, 0, tensor.numel()});
  }
}

}  // namespace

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

void load_piece(const CheckpointReader& stored, const std::string& name, const Parameter& parameter,
                const at::Tensor& piece) {
  const auto [start, count] = parameter.bucket->owned_range(parameter);
  in_memory_order(piece).copy_(stored.run(name, parameter.tensor, start, count));
}

WantedRun wanted_piece(const std::string& name, const Parameter& parameter) {
  const auto [start, count] = parameter.bucket->owned_range(parameter);
  return {name, start, count};
}

void save_values(Snapshot& snapshot, const std::string& name, const Parameter& parameter) {
  save_piece(snapshot, name, parameter, parameter.piece);
  if (std::isfinite(parameter.first_sum.read())) snapshot.require_finite(name);
}

void load_values(const CheckpointReader& stored, const std::string& name, Parameter& parameter) {
  expire_old_views(parameter);
  load_piece(stored, name, parameter, parameter.piece);
}

Stateful model_state(const std::string& name, Registry& registry,
                     const std::function<NamedTensors()>& tensors,
                     const std::set<std::string>& non_persistent) {
  std::map<std::string, std::vector<std::int64_t>> first_shapes;
  for (const auto& [full_name, tensor] : Listing(name, tensors()).distinct) {
    if (registry.find(tensor) == nullptr) first_shapes[full_name] = tensor.sizes().vec();
  }
  const auto has_grown = [first_shapes](const std::string& full_name, const at::Tensor& tensor) {
    return first_shapes.contains(full_name) && tensor.sizes() != first_shapes.at(full_name);
  };
  const auto save = [&registry, name, tensors, has_grown, non_persistent](Snapshot& snapshot) {
    for (const std::string& buffer : non_persistent)
      snapshot.manifest.state[store::kNonPersistentKey].push_back(concat(name, '/', buffer));
    const Listing listing(name, tensors());
    snapshot.manifest.aliases.insert(listing.aliases.begin(), listing.aliases.end());
    for (const auto& [full_name, tensor] : listing.distinct) {
      if (const Parameter* parameter = registry.find(tensor)) {
        save_values(snapshot, full_name, *parameter);
      } else if (registry.layout.world->rank() == 0) {
        snapshot.add_own(full_name, tensor, registry.may_hold_nan(tensor));
        if (has_grown(full_name, tensor)) snapshot.manifest.state[full_name] = "resized";
      }
    }
  };
  const auto check = [name, tensors, has_grown](const CheckpointReader& stored) {
    std::set<std::string> ours;
    for (const auto& [full_name, tensor] : Listing(name, tensors()).distinct) {
      // A buffer that has grown, in that run or this one, takes the stored shape.
      const bool may_resize =
          stored.has(full_name) &&
          (stored.manifest().state.contains(full_name) || has_grown(full_name, tensor));
      if (!may_resize) stored.require_like(full_name, tensor);
      ours.insert(full_name);
    }
    require_no_others(stored, name, ours);
  };
  const auto load = [&registry, name, tensors](const CheckpointReader& stored) {
    for (const auto& [full_name, tensor] : Listing(name, tensors()).distinct)
      load_tensor(stored, full_name, tensor, registry);
  };
  const auto want = [&registry, name, tensors](const CheckpointReader& /*stored*/,
                                               bool /*only_weights*/,
                                               std::vector<WantedRun>& runs) {
    want_tensors(Listing(name, tensors()), registry, runs);
  };
  return {name, save, check, load, check, load, want};
}

}  // namespace xlaunch::detail
