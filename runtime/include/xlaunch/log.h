#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <string>
#include <type_traits>
#include <variant>

namespace xlaunch {

/// A named number. A tensor of one element is read later, so that a GPU need not be waited for.
struct Metric {
  Metric(std::string key, const at::Tensor& tensor) : name(std::move(key)), value(tensor) {}
  template <typename Number>
    requires std::is_arithmetic_v<Number>
  Metric(std::string key, Number number)
      : name(std::move(key)), value(static_cast<double>(number)) {}

  std::string name;
  std::variant<double, at::Tensor> value;
};

struct LogOptions {
  /// Lets the progress bar show the time left.
  std::int64_t total_updates = 0;
  bool progress = true;
  /// Also write TensorBoard's event file.
  bool tensorboard = false;
};

}  // namespace xlaunch
