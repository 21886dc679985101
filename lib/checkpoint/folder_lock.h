#pragma once

#include <filesystem>

#include "lib/base/file_descriptor.h"
#include "lib/base/job_attempt.h"

namespace xlaunch::store {

/// Creates the folder, and locks a file in it. The file stays: removing it would let two
/// processes lock two files of one name. Throws UsageError and std::system_error.
class FolderLock {
 public:
  /// `activity` is for the error if the lock is taken: "pid 12 on node1 is ACTIVITY FOLDER".
  /// The different attempts of one job do not keep each other out; an AttemptFence does that.
  FolderLock(const std::filesystem::path& folder, std::string_view activity,
             const JobAttempt& attempt = {});

 private:
  FileDescriptor descriptor_;
};

}  // namespace xlaunch::store
