#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <optional>
#include <ranges>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

namespace xlaunch {

using NamedTensors = std::vector<std::pair<std::string, at::Tensor>>;

namespace detail {

using TensorVisitor = std::function<void(at::Tensor&)>;

/// Visits undefined tensors too.
template <typename Value, typename Visit>
void for_each_slot(Value& value, const Visit& visit) {
  if constexpr (std::is_same_v<Value, at::Tensor>) {
    visit(value);
  } else if constexpr (std::is_const_v<Value> || std::is_convertible_v<Value, std::string>) {
    return;
  } else if constexpr (requires { value.tensors(); }) {
    auto&& listed = value.tensors();
    for_each_slot(listed, visit);
  } else if constexpr (requires { typename Value::DataType; }) {
    for_each_slot(value.data, visit);
    if constexpr (requires { value.target; }) for_each_slot(value.target, visit);
  } else if constexpr (requires { value.has_value(), *value; }) {
    if (value.has_value()) for_each_slot(*value, visit);
  } else if constexpr (std::ranges::range<Value>) {
    if constexpr (std::is_class_v<std::ranges::range_value_t<Value>>) {
      for (auto& item : value) for_each_slot(item, visit);
    }
  } else if constexpr (requires { typename std::tuple_size<Value>::type; }) {
    std::apply([&](auto&... items) { (for_each_slot(items, visit), ...); }, value);
  }
}

}  // namespace detail

/// Calls `visit` on each tensor in a value: a tensor, a `torch::data::Example`, a standard
/// container, tuple or optional of those, or a struct of yours that lists them:
///
///     auto tensors() { return std::tie(tokens, mask); }
///
/// That is how a batch reaches the device, and a model's output returns to fp32.
template <typename Value, typename Visit>
void for_each_tensor(Value& value, const Visit& visit) {
  detail::for_each_slot(value, [&](at::Tensor& tensor) {
    if (tensor.defined()) visit(tensor);
  });
}

}  // namespace xlaunch
