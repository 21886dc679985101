#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include "lib/base/file_descriptor.h"

namespace xlaunch::store {

/// A regular file, read by offset. Throws DamagedError; or std::system_error when the process lacks
/// permission, descriptors or memory, which says nothing about the file's contents; or UsageError
/// for a URL.
class InputFile {
 public:
  explicit InputFile(std::filesystem::path path);

  [[nodiscard]] std::uint64_t bytes() const { return bytes_; }
  void read(std::uint64_t offset, std::uint64_t bytes, void* out) const;
  [[nodiscard]] std::uint32_t checksum() const;
  [[noreturn]] void damaged(const std::string& why) const;

 private:
  [[noreturn]] void fail() const;

  std::filesystem::path path_;
  FileDescriptor descriptor_;
  std::uint64_t bytes_ = 0;
};

}  // namespace xlaunch::store
