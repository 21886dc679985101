#include "runtime/torch_compat/optimizer_state.h"

#include <torch/optim/lbfgs.h>
#include <torch/optim/schedulers/lr_scheduler.h>
#include <torch/optim/schedulers/reduce_on_plateau_scheduler.h>

#include <sstream>

#include "runtime/torch_compat/optimizer_types.h"

namespace xlaunch::detail {
namespace {

using Fields = std::vector<std::pair<std::string, at::Tensor*>>;

template <typename State>
  requires requires(State state) { state.exp_avg(); }
Fields fields_of(State& state) {
  return {{"exp_avg", &state.exp_avg()},
          {"exp_avg_sq", &state.exp_avg_sq()},
          {"max_exp_avg_sq", &state.max_exp_avg_sq()}};
}
Fields fields_of(optim::SGDParamState& state) {
  return {{"momentum_buffer", &state.momentum_buffer()}};
}
Fields fields_of(optim::AdagradParamState& state) { return {{"sum", &state.sum()}}; }
Fields fields_of(optim::RMSpropParamState& state) {
  return {{"square_avg", &state.square_avg()},
          {"momentum_buffer", &state.momentum_buffer()},
          {"grad_avg", &state.grad_avg()}};
}

template <typename State>
class StockState : public Elementwise {
 public:
  explicit StockState(optim::Optimizer& optimizer) : optimizer_(optimizer) {}

  [[nodiscard]] ParameterState state_of(const at::Tensor& parameter) const override {
    const auto found = optimizer_.state().find(parameter.unsafeGetTensorImpl());
    if (found == optimizer_.state().end()) return {};
    auto& state = static_cast<State&>(*found->second);
    ParameterState result;
    for (const auto& [name, tensor] : fields_of(state)) {
      if (tensor->defined()) result.tensors[name] = *tensor;
    }
    if constexpr (requires { state.step(); })
      result.numbers["step"] = static_cast<double>(state.step());
    return result;
  }

  void set_state(const at::Tensor& parameter, const ParameterState& saved) override {
    if (saved.tensors.empty()) return;
    auto state = std::make_unique<State>();
    for (const auto& [name, tensor] : fields_of(*state)) {
      if (saved.tensors.contains(name)) *tensor = saved.tensors.at(name);
    }
    if constexpr (requires { state->step(); })
      state->step() = static_cast<std::int64_t>(saved.numbers.at("step"));
    optimizer_.state()[parameter.unsafeGetTensorImpl()] = std::move(state);
  }

 private:
  optim::Optimizer& optimizer_;
};

std::string bytes_of(torch::serialize::OutputArchive& archive) {
  std::ostringstream bytes;
  archive.save_to(bytes);
  return bytes.str();
}

// The members are private, and an explicit instantiation may name those.
using Plateau = optim::ReduceLROnPlateauScheduler;
PlateauState members_of(Plateau& scheduler);
template <auto... kMembers>
struct PlateauAccess {
  friend PlateauState members_of(Plateau& scheduler) { return {scheduler.*kMembers...}; }
};
template struct PlateauAccess<&Plateau::best, &Plateau::num_bad_epochs, &Plateau::cooldown_counter,
                              &Plateau::last_epoch>;

}  // namespace

PlateauState state_of(Plateau& scheduler) { return members_of(scheduler); }

at::Tensor mismatched_state(optim::Optimizer& optimizer, const at::Tensor& parameter) {
  const auto state = stock_state(optimizer);
  if (!state) return {};
  for (const auto& [name, tensor] : state->state_of(parameter).tensors) {
    if (tensor.sizes() != parameter.sizes() || tensor.dtype() != parameter.dtype()) return tensor;
  }
  return {};
}

std::unique_ptr<Elementwise> stock_state(optim::Optimizer& optimizer) {
  std::unique_ptr<Elementwise> state;
  with_state_type(optimizer, [&]<typename State>(std::type_identity<State>) {
    state = std::make_unique<StockState<State>>(optimizer);
  });
  return state;
}

bool can_archive(const optim::Optimizer& optimizer) {
  const std::string bytes = to_archive(optimizer);
  torch::serialize::InputArchive archive;
  archive.load_from(bytes.data(), bytes.size());
  return !archive.keys().empty();  // the base class writes nothing
}

std::string to_archive(const optim::Optimizer& optimizer) {
  // LBFGS refills this list in each step, and its own save fails on the undefined tensors in it.
  for (const auto& [key, state] : optimizer.state()) {
    if (auto* of_lbfgs = dynamic_cast<optim::LBFGSParamState*>(state.get())) of_lbfgs->al().reset();
  }
  torch::serialize::OutputArchive archive;
  optimizer.save(archive);
  return bytes_of(archive);
}

void from_archive(optim::Optimizer& optimizer, const std::string& bytes, c10::Device device) {
  torch::serialize::InputArchive archive;
  archive.load_from(bytes.data(), bytes.size(), device);
  optimizer.load(archive);
}

void move_state(optim::Optimizer& optimizer, c10::Device device) {
  const auto of_stock = stock_state(optimizer);
  Elementwise* state = of_stock ? of_stock.get() : dynamic_cast<Elementwise*>(&optimizer);
  if (state == nullptr) {
    if (can_archive(optimizer)) from_archive(optimizer, to_archive(optimizer), device);
    return;
  }
  for (const auto& group : optimizer.param_groups()) {
    for (const at::Tensor& parameter : group.params()) {
      ParameterState kept = state->state_of(parameter);
      for (auto& [name, tensor] : kept.tensors) tensor = tensor.to(device);
      if (!kept.tensors.empty()) state->set_state(parameter, kept);
    }
  }
}

std::vector<double> learning_rates(const optim::Optimizer& optimizer) {
  std::vector<double> rates;
  try {
    for (const auto& group : optimizer.param_groups()) rates.push_back(group.options().get_lr());
  } catch (const c10::Error&) {
    rates.clear();
  }
  return rates;
}

void set_learning_rates(optim::Optimizer& optimizer, const std::vector<double>& rates) {
  for (std::size_t group = 0; group < rates.size(); ++group)
    optimizer.param_groups().at(group).options().set_lr(rates[group]);
}

unsigned& steps_of(optim::LRScheduler& scheduler) {
  struct Access : optim::LRScheduler {
    static auto member() { return &Access::step_count_; }
  };
  return scheduler.*Access::member();
}

}  // namespace xlaunch::detail
