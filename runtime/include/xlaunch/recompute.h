#pragma once

#include "xlaunch/tensors.h"

namespace xlaunch {

namespace detail {

using TensorList = std::vector<at::Tensor>;
TensorList recompute_tensors(std::function<TensorList(const TensorList&)> block,
                             const TensorList& inputs);

template <typename Value>
TensorList tensors_in(Value& value) {
  TensorList tensors;
  for_each_tensor(value, [&](at::Tensor& tensor) { tensors.push_back(tensor); });
  return tensors;
}

template <typename Value>
void replace_tensors(Value& value, const TensorList& tensors) {
  auto next = tensors.begin();
  for_each_tensor(value, [&](at::Tensor& tensor) { tensor = *next++; });
}

}  // namespace detail

/// Activation checkpointing: returns `block(arguments...)`, but keeps none of its activations, and
/// runs it again in the backward pass with the same random numbers and autocast. `block` is a
/// module holder or a function; it is copied, so it may not capture what will be gone by then.
/// Activations that it needs must be among the arguments.
template <typename Block, typename... Arguments>
auto recompute(const Block& block, Arguments... arguments) {
  using Result = std::decay_t<std::invoke_result_t<std::decay_t<Block>&, Arguments&...>>;
  std::tuple<Arguments...> bound(std::move(arguments)...);
  const auto inputs = detail::tensors_in(bound);
  const auto first_result = std::make_shared<std::vector<Result>>();
  const auto on_tensors =
      [own = std::decay_t<Block>(block), bound,
       keep = std::weak_ptr(first_result)](const detail::TensorList& tensors) mutable {
        auto call = bound;
        detail::replace_tensors(call, tensors);
        Result result = std::apply(own, call);
        auto outputs = detail::tensors_in(result);
        if (const auto kept = keep.lock()) kept->push_back(std::move(result));
        return outputs;
      };
  const auto outputs = detail::recompute_tensors(on_tensors, inputs);
  Result result = std::move(first_result->front());
  detail::replace_tensors(result, outputs);
  return result;
}

}  // namespace xlaunch
