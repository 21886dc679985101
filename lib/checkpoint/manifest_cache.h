#pragma once

#include <map>
#include <optional>

#include "lib/checkpoint/store.h"

namespace xlaunch::store {

/// Remembers which checkpoints have a valid manifest and files of the right size, so that a save
/// need not parse every manifest.
class ManifestCache {
 public:
  struct Summary {
    std::optional<double> metric;
  };

  explicit ManifestCache(std::shared_ptr<const Store> store) : store_(std::move(store)) {}

  /// Reads the checkpoint unless it is cached. Nothing if it is damaged or cannot be read.
  std::optional<Summary> look_up(const std::string& checkpoint);
  /// Forgets the checkpoint, and returns true, if any of its files has changed since it was read.
  bool forget_if_changed(const std::string& checkpoint);
  void forget(const std::string& checkpoint) { cached_.erase(checkpoint); }

 private:
  struct Cached {
    Summary summary;
    std::map<std::string, std::string> versions;  // by file
  };

  std::shared_ptr<const Store> store_;
  std::map<std::string, Cached> cached_;
};

}  // namespace xlaunch::store
