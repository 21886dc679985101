#pragma once

#include "lib/checkpoint/checkpoint.h"
#include "lib/checkpoint/retention.h"

namespace xlaunch::store {

/// Saves checkpoints into a folder, and deletes the old ones. It holds the folder's lock.
class CheckpointWriter {
 public:
  CheckpointWriter(std::shared_ptr<Store> store, Location folder);
  explicit CheckpointWriter(const Location& folder)
      : CheckpointWriter(open_local_store(folder), folder) {}

  /// A new, empty staging folder for the files of a checkpoint.
  Location begin(std::int64_t step);
  /// Writes the manifest, commits the checkpoint, then deletes the expired ones. Returns the new
  /// one, which supersedes an earlier save of its step and inherits that metric if it has none.
  Location commit(const Location& staged, Manifest manifest, const Retention& retention);
  /// These two are as in Store.
  void abandon(const Location& staged) { store_->abandon(staged); }
  Location set_aside(const Location& damaged) { return store_->set_aside(damaged); }

 private:
  std::shared_ptr<Store> store_;
  Location folder_;
  Store::Lock lock_;
  ManifestCache cache_;
};

}  // namespace xlaunch::store
