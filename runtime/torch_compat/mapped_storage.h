#pragma once

#include <c10/core/Storage.h>

#include <memory>

// Storages that lie in a file, and take no memory until they are used.
namespace xlaunch::detail {

/// A private mapping of a whole file: what is written to it does not reach the file.
class FileMapping {
 public:
  FileMapping(int descriptor, std::size_t bytes);

  /// It keeps the mapping alive.
  [[nodiscard]] c10::Storage storage(std::size_t offset, std::size_t bytes) const;

 private:
  std::shared_ptr<char> start_;
};

bool is_mapped(const c10::Storage& storage);
/// Gives a mapped storage memory of its own, with the same values. Its tensors follow.
void copy_out_of_file(const c10::Storage& storage);

}  // namespace xlaunch::detail
