#pragma once

#include <torch/optim/adagrad.h>
#include <torch/optim/adam.h>
#include <torch/optim/adamw.h>
#include <torch/optim/rmsprop.h>
#include <torch/optim/sgd.h>

namespace xlaunch::detail {

namespace optim = torch::optim;

template <typename... Types>
bool is_exactly(const optim::Optimizer& optimizer) {
  return ((typeid(optimizer) == typeid(Types)) || ...);
}

/// Calls `act` with the `std::type_identity` of a stock element-wise optimizer's state.
template <typename Act>
void with_state_type(const optim::Optimizer& optimizer, const Act& act) {
  if (is_exactly<optim::Adam>(optimizer)) act(std::type_identity<optim::AdamParamState>());
  if (is_exactly<optim::AdamW>(optimizer)) act(std::type_identity<optim::AdamWParamState>());
  if (is_exactly<optim::SGD>(optimizer)) act(std::type_identity<optim::SGDParamState>());
  if (is_exactly<optim::RMSprop>(optimizer)) act(std::type_identity<optim::RMSpropParamState>());
  if (is_exactly<optim::Adagrad>(optimizer)) act(std::type_identity<optim::AdagradParamState>());
}

}  // namespace xlaunch::detail
