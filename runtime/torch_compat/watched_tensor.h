#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include <functional>
#include <optional>

namespace c10 {
class OperatorHandle;
}

namespace xlaunch::detail {

/// An operator that is about to run on a watched tensor.
struct OperatorCall {
  std::string_view op;  // such as "aten::mul_"
  c10::ArrayRef<c10::IValue> arguments;
  bool is_written;
};

/// Returns the operator's result, or nothing to let it run. Its own operators are not watched.
using TensorWatcher = std::function<std::optional<at::Tensor>(const OperatorCall&)>;

/// An alias of the tensor. Its `data()` and `detach()` are watched too, and its views are not.
at::Tensor watched(const at::Tensor& tensor, TensorWatcher watcher);

/// For the dispatch hook. Returns false, having done nothing, if no argument is watched.
bool call_with_watcher(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                       std::vector<c10::IValue>& stack);

}  // namespace xlaunch::detail
