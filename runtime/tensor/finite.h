#pragma once

#include <ATen/core/Tensor.h>

#include <cmath>

// Neither takes memory in proportion to the tensor. Both wait for a GPU that holds it.
namespace xlaunch::detail {

/// A tensor is unequal to itself only where it is NaN.
inline bool holds_nan(const at::Tensor& tensor) { return !tensor.equal(tensor); }

inline bool is_finite(const at::Tensor& tensor) {
  if (!tensor.is_floating_point() || tensor.numel() == 0 || tensor.element_size() == 1) return true;
  const auto [least, most] = tensor.aminmax();
  return std::isfinite(least.item<double>()) && std::isfinite(most.item<double>());
}

}  // namespace xlaunch::detail
