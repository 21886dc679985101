#pragma once

#include <filesystem>

#include "lib/base/file_descriptor.h"

namespace xlaunch::store {

/// A kernel lock on a file in the folder, which it makes. The file stays: removing it would let two
/// processes lock two files of one name. Throws UsageError and std::system_error.
class FolderLock {
 public:
  /// `activity` tells a rival what the holder is doing.
  explicit FolderLock(const std::filesystem::path& folder,
                      std::string_view activity = "writing checkpoints to");

 private:
  FileDescriptor descriptor_;
};

}  // namespace xlaunch::store
