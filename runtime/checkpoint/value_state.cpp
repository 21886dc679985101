// What the program owns, and a checkpoint only reads and sets: its variables and schedulers.
#include "lib/base/crc32c.h"
#include "lib/base/text.h"
#include "runtime/checkpoint/stateful.h"
#include "runtime/checkpoint/tensor_types.h"

#include "runtime/torch_compat/optimizer_state.h"

namespace xlaunch::detail {
namespace {

/// A GPU's values are left out, as reading them would hold training up.
double checksum(const at::Tensor& value) {
  if (!value.defined() || !is_in_host_memory(value) || value.layout() != at::kStrided) return -1;
  const at::Tensor dense = value.detach().contiguous();
  return crc32c(dense.const_data_ptr(), dense.nbytes());
}

}  // namespace

Stateful value_state(const std::string& own_name, const Communicator& world, MetricLog& log,
                     const std::function<at::Tensor()>& get,
                     const std::function<void(const at::Tensor&)>& set) {
  const std::string name = "value/" + own_name;
  const auto save = [name, own_name, get, &world, &log](Snapshot& snapshot) {
    const at::Tensor value = get();
    if (!world.agree("the saving of " + name, {checksum(value)}).same(0)) {
      log.warn_once(concat(quote(own_name),
                           " differs between the ranks, and a resumed run gives them all rank "
                           "0's; if that is not meant, use keep_per_rank"));
    }
    if (world.rank() != 0 || !value.defined()) return;
    snapshot.add_own(name, value);
    if (!is_in_host_memory(value)) snapshot.manifest.state[name] = "on the device";
  };
  const auto load = [name, set, device = world.device().id](const CheckpointReader& stored) {
    const at::Tensor value = stored.has(name) ? stored.whole(name) : at::Tensor();
    set(value.defined() && stored.manifest().state.contains(name) ? value.to(device) : value);
  };
  return {name, save, nullptr, load};
}

Stateful per_rank_state(const std::string& own_name, int rank, std::function<std::string()> get,
                        std::function<void(const std::vector<std::string>&)> set) {
  const std::string name = "per_rank/" + own_name;
  const auto save = [own = concat(name, '/', rank), get = std::move(get)](Snapshot& snapshot) {
    snapshot.add_own(own, bytes_tensor(get()));
  };
  const auto load = [name, set = std::move(set)](const CheckpointReader& stored) {
    std::vector<std::string> by_rank;
    while (std::ssize(by_rank) < stored.manifest().world_size)
      by_rank.push_back(tensor_bytes(stored.whole(concat(name, '/', by_rank.size()))));
    set(by_rank);
  };
  return {name, save, nullptr, load};
}

Stateful scheduler_state(const std::string& name, torch::optim::LRScheduler& scheduler) {
  unsigned& steps = steps_of(scheduler);
  return {name, [name, &steps](Snapshot& snapshot) { snapshot.manifest.state[name] = steps; },
          nullptr,
          [name, &steps](const CheckpointReader& stored) {
            steps = stored.manifest().state.at(name).get<unsigned>();
          }};
}

Stateful plateau_state(const std::string& name,
                       torch::optim::ReduceLROnPlateauScheduler& scheduler) {
  const PlateauState kept = state_of(scheduler);
  const auto save = [name, kept](Snapshot& snapshot) {
    snapshot.manifest.state[name] = json::Object{{"best", static_cast<double>(kept.best)},
                                                 {"bad_epochs", kept.bad_epochs},
                                                 {"cooldown_left", kept.cooldown_left},
                                                 {"epoch", kept.epoch}};
  };
  const auto load = [name, kept](const CheckpointReader& stored) {
    const json::Value& state = stored.manifest().state.at(name);
    kept.best = static_cast<float>(state.at("best").get<double>());
    kept.bad_epochs = state.at("bad_epochs").get<int>();
    kept.cooldown_left = state.at("cooldown_left").get<int>();
    kept.epoch = state.at("epoch").get<int>();
  };
  return {name, save, nullptr, load};
}

}  // namespace xlaunch::detail
