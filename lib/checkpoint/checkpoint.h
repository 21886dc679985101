#pragma once

#include <memory>

#include "lib/checkpoint/manifest.h"

namespace xlaunch::store {

/// One committed checkpoint: a folder with manifest.json and the files that it lists.
/// Thread-safe. Damage throws DamagedError; Store and Manifest::parse name the other errors.
class Checkpoint {
 public:
  /// Reads the manifest only.
  Checkpoint(std::shared_ptr<const Store> store, Location folder);
  explicit Checkpoint(const Location& folder) : Checkpoint(open_store(folder), folder) {}

  [[nodiscard]] const Location& path() const;
  [[nodiscard]] const Manifest& manifest() const;
  /// Checks a file's size and checksum, and that it holds the pieces that the manifest says.
  void verify(const FileInfo& file) const;
  /// `count` elements from `start` on, in the stored layout, from whichever files hold them.
  void read(const std::string& name, std::int64_t start, std::int64_t count, void* out) const;

  /// The cheap check: every file is there and has its size.
  void verify_sizes() const;
  /// By its own name or an alias.
  [[nodiscard]] const StoredTensor& tensor(const std::string& name) const;

 private:
  class Contents;
  std::shared_ptr<Contents> contents_;
};

}  // namespace xlaunch::store
