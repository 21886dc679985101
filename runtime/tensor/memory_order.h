#pragma once

#include <ATen/core/Tensor.h>

namespace xlaunch::detail {

/// A dense tensor's elements in memory order, as an alias that autograd does not see.
inline at::Tensor in_memory_order(const at::Tensor& tensor) {
  return tensor.variable_data().as_strided({tensor.numel()}, {1});
}

/// `copy_`, unseen by autograd, which also takes a target that was made by `expand()`.
inline void overwrite(const at::Tensor& target, at::Tensor values) {
  at::Tensor distinct = target.variable_data();
  for (std::int64_t dimension = 0; dimension < target.dim(); ++dimension) {
    if (target.stride(dimension) != 0 || target.size(dimension) < 2) continue;
    distinct = distinct.narrow(dimension, 0, 1);
    values = values.narrow(dimension, 0, 1);
  }
  distinct.copy_(values);
}

}  // namespace xlaunch::detail
