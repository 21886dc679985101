#pragma once

#include <ATen/core/Tensor.h>

namespace xlaunch::detail {

/// A dense tensor's elements in memory order, as an alias that autograd does not see.
inline at::Tensor in_memory_order(const at::Tensor& tensor) {
  return tensor.variable_data().as_strided({tensor.numel()}, {1});
}

}  // namespace xlaunch::detail
