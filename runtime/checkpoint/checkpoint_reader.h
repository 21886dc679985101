#pragma once

#include <ATen/core/Tensor.h>

#include "lib/checkpoint/checkpoint.h"

namespace xlaunch::detail {

/// A checkpoint, read as libtorch tensors on the CPU.
class CheckpointReader {
 public:
  explicit CheckpointReader(const store::Checkpoint& checkpoint) : checkpoint_(checkpoint) {}

  [[nodiscard]] const store::Manifest& manifest() const { return checkpoint_.manifest(); }
  [[nodiscard]] bool has(const std::string& name) const {
    return manifest().tensors.contains(name);
  }
  /// What follows the prefix in the names that begin with it.
  [[nodiscard]] std::vector<std::string> names_under(const std::string& prefix) const;

  /// Throws unless the name is stored, with this tensor's shape and type.
  void require_like(const std::string& name, const at::Tensor& tensor) const;
  [[noreturn]] void refuse(const std::string& why) const;

  [[nodiscard]] at::Tensor whole(const std::string& name) const;
  /// Elements in the memory order of `like`, which need not be the order that they were saved in.
  [[nodiscard]] at::Tensor run(const std::string& name, const at::Tensor& like, std::int64_t start,
                               std::int64_t count) const;

 private:
  [[nodiscard]] const store::StoredTensor& find(const std::string& name) const;
  [[nodiscard]] at::Tensor read(const std::string& name, std::int64_t start,
                                std::int64_t count) const;

  const store::Checkpoint& checkpoint_;
};

}  // namespace xlaunch::detail
