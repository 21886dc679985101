#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <vector>

namespace xlaunch::store {

struct TensorInfo {
  std::string type;  // as safetensors names it: "F32"
  std::vector<std::int64_t> shape;

  [[nodiscard]] std::int64_t elements() const;
  [[nodiscard]] std::int64_t element_bytes() const;
  bool operator==(const TensorInfo&) const = default;

  /// Unlike `element_bytes`, this also serves the types that are smaller than a byte.
  [[nodiscard]] std::int64_t bytes() const;
  [[nodiscard]] bool has_whole_byte_elements() const;
  /// Throws std::invalid_argument for an unknown type or a shape whose size cannot be counted.
  void check() const;
};

/// `tensor "NAME"`, for a message.
std::string tensor_label(const std::string& name);

}  // namespace xlaunch::store
