#pragma once

#include <ATen/core/Tensor.h>

#include <array>

namespace xlaunch::detail {

/// Tells at next to no cost that the program has written to a tensor, or replaced its memory.
///
/// A write through `.data()` or a pointer leaves no version behind. On the CPU it shows if it has
/// changed several of a few sampled elements, which a flipped bit does not.
class ChangeDetector {
 public:
  /// Whether the tensor has been changed since the last call. The first gives false.
  bool poll(const at::Tensor& tensor);

 private:
  std::int64_t version_ = 0;
  const void* storage_ = nullptr;
  std::array<std::uint64_t, 4> elements_{};
  std::int64_t count_ = 0;  // of those that could be read
};

/// False for memory that the program has lent through `from_blob`, which may be gone.
bool owns_memory(const at::Tensor& tensor);

}  // namespace xlaunch::detail
