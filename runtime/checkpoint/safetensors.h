#pragma once

#include <filesystem>

#include "lib/atomic_file.h"
#include "xlaunch/tensors.h"

namespace xlaunch::detail {

/// Writes a safetensors file one tensor at a time. The same tensors give the same bytes.
class SafetensorsWriter {
 public:
  /// Reads only the names, shapes and types.
  SafetensorsWriter(const std::filesystem::path& path, const NamedTensors& tensors);

  /// In the order given to the constructor.
  void append(const at::Tensor& tensor);
  void commit() { file_.commit(); }

 private:
  AtomicFile file_;
};

}  // namespace xlaunch::detail
