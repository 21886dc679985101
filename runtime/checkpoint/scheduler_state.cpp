#include "runtime/checkpoint/stateful.h"
#include "runtime/torch_compat/optimizer_state.h"

namespace xlaunch::detail {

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
