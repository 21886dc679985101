#pragma once

#include <optional>

#include "runtime/device/xla/tensors/contents.h"

namespace xlaunch::detail::xla {

/// Where a tensor's elements lie in its storage. It has at least one.
struct Geometry {
  explicit Geometry(const at::Tensor& tensor);

  /// The tensor as a slice of an array that starts at `begin`.
  struct Block {
    std::int64_t begin;
    std::int64_t end;
    Dims shape;
    Dims starts;
    Dims limits;
  };
  /// If there is one. It starts where the value that was written there does, if it can.
  [[nodiscard]] std::optional<Block> as_block(const Contents& contents) const;
  /// Of each element, from `begin`; the last dimension has size 1.
  [[nodiscard]] Value positions() const;

  // The dimensions that take room, from the longest stride to the shortest.
  Dims order;
  Dims sizes;
  Dims strides;

  bool is_dense = true;
  bool is_expanded = false;
  std::int64_t width;  // of an element
  std::int64_t begin;  // in bytes
  std::int64_t end;
};

/// Of the value that a dense tensor is stored as.
inline DimsRef shape_in_memory(const at::Tensor& tensor, const Geometry& geometry) {
  return tensor.is_contiguous() ? tensor.sizes() : DimsRef(geometry.sizes);
}

}  // namespace xlaunch::detail::xla
