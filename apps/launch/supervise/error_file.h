#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "lib/base/file_descriptor.h"

namespace xlaunch {

/// A worker's TORCHELASTIC_ERROR_FILE, where PyTorch's `@record` leaves an exception.
class ErrorFile {
 public:
  /// In `folder` if there is one, else in memory, so that nothing is left behind.
  explicit ErrorFile(const std::optional<std::filesystem::path>& folder);

  [[nodiscard]] const std::string& path() const { return path_; }
  /// Empty when the worker wrote none.
  [[nodiscard]] std::string message() const;

 private:
  FileDescriptor memory_;
  std::string path_;
};

}  // namespace xlaunch
