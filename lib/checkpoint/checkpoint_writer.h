#pragma once

#include "lib/checkpoint/checkpoint.h"
#include "lib/checkpoint/folder_lock.h"
#include "lib/checkpoint/retention.h"

namespace xlaunch::store {

struct Listed {
  std::filesystem::path path;
  std::int64_t step;
};

/// The committed checkpoints in a folder, whole or damaged, newest first. None if there is no
/// folder.
std::vector<Listed> list_checkpoints(const std::filesystem::path& folder);

/// The one with the best metric, passing over those whose manifest is damaged.
std::optional<Listed> best_checkpoint(const std::filesystem::path& folder, bool higher_is_better);

/// The right to change a folder of checkpoints, which one process has at a time. It dies with the
/// process. File errors are std::system_error.
class CheckpointWriter {
 public:
  /// Makes the folder, and clears away what unfinished saves and deletions left. Throws UsageError
  /// for a URL, and, naming the holder, if another live process keeps the folder for a few seconds.
  explicit CheckpointWriter(std::filesystem::path folder);

  /// A new, empty folder for the files of a checkpoint, which no listing shows.
  std::filesystem::path begin(std::int64_t step);
  /// Writes the manifest and publishes the checkpoint, atomically and durably, and returns its
  /// path. Only then it removes the old ones. It supersedes an earlier one of the same step, and
  /// takes over that one's metric if it has none.
  std::filesystem::path commit(const std::filesystem::path& staged, Manifest manifest,
                               const Retention& retention);
  /// Never throws.
  void abandon(const std::filesystem::path& staged);
  /// Renames a damaged checkpoint out of the listing, deleting nothing, and returns its new path.
  std::filesystem::path set_aside(const std::filesystem::path& damaged);

 private:
  void remove(const std::vector<Entry>& old);

  std::filesystem::path folder_;
  FolderLock lock_;
  ManifestCache cache_;
};

}  // namespace xlaunch::store
