#pragma once

#include <filesystem>

#include "lib/base/file_descriptor.h"

namespace xlaunch::store {

/// Creates the folder, and locks a file in it. The file stays: removing it would let two
/// processes lock two files of one name. Throws UsageError and std::system_error.
class FolderLock {
 public:
  /// `activity` is for the error if the lock is taken: "pid 12 on node1 is ACTIVITY FOLDER".
  FolderLock(const std::filesystem::path& folder, std::string_view activity);

 private:
  FileDescriptor descriptor_;
};

}  // namespace xlaunch::store
