#pragma once

#include <ATen/core/Tensor.h>

#include "runtime/device/xla/graph/builder.h"

namespace xlaunch::detail::xla {

/// A run of a storage's bytes, which are those of a value in row-major order.
struct Segment {
  [[nodiscard]] std::int64_t bytes() const { return end - begin; }
  [[nodiscard]] bool is_whole() const { return value && bytes() == value->bytes(); }

  std::int64_t begin;
  std::int64_t end;
  Value value;               // null where nothing was ever written
  std::int64_t skipped = 0;  // bytes of the value that come before
};
using Segments = c10::SmallVector<Segment, 2>;

/// What a storage holds in place of memory. A write to a part of it leaves the other parts' values
/// alone, so the tensors in a flat bucket cost no slicing or concatenating.
class Contents {
 public:
  /// Throws if its memory was freed, or is not on this thread's device.
  static Contents& of(const at::Tensor& tensor);

  /// They cover exactly that range.
  [[nodiscard]] Segments segments(std::int64_t begin, std::int64_t end) const;
  /// In any shape. What was never written is 0.
  [[nodiscard]] Value read(std::int64_t begin, std::int64_t end, Type type) const;
  void write(std::int64_t begin, Value value);

 private:
  [[nodiscard]] std::pair<std::size_t, std::size_t> overlapping(std::int64_t begin,
                                                                std::int64_t end) const;

  Segments segments_;  // ascending
};

}  // namespace xlaunch::detail::xla
