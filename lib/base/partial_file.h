#pragma once

#include <filesystem>

#include "lib/base/file_descriptor.h"

namespace xlaunch {

/// The temporary file behind an AtomicFile. It is cleaned up even if its writer is killed.
///
/// Where the file system allows, it has no name, and goes with the process. Elsewhere, as on NFS,
/// it has a hidden name and a lock; the next PartialFile in its folder removes those whose lock is
/// free. Throws std::system_error.
class PartialFile {
 public:
  explicit PartialFile(std::filesystem::path folder);
  PartialFile(const PartialFile&) = delete;
  PartialFile& operator=(const PartialFile&) = delete;
  ~PartialFile();

  [[nodiscard]] int descriptor() const { return file_.get(); }
  /// Syncs it, renames it to `target` in the same folder, and closes it.
  void publish(const std::filesystem::path& target);

 private:
  bool open_unnamed();
  bool open_named();

  std::filesystem::path folder_;
  std::string prefix_;
  std::filesystem::path path_;  // empty while it has no name
  FileDescriptor file_;
};

}  // namespace xlaunch
