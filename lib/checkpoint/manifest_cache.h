#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace xlaunch::store {

/// Remembers which checkpoints have passed the cheap check, so that a save need not parse every
/// manifest.
class ManifestCache {
 public:
  struct Summary {
    std::optional<double> metric;
  };

  /// Reads it, unless it is known. Nothing if it is damaged, or if we cannot judge it.
  std::optional<Summary> look_up(const std::string& checkpoint);
  /// Forgets it, and returns true, if the inode, size or change time of any of its files differs.
  bool forget_if_changed(const std::string& checkpoint);
  void forget(const std::string& checkpoint) { known_.erase(checkpoint); }

 private:
  using Stamp = std::array<std::int64_t, 4>;
  struct Known {
    Summary summary;
    std::vector<std::pair<std::string, Stamp>> files;
  };

  static Stamp stamp_of(const std::string& file);
  static Known read(const std::string& checkpoint);

  std::map<std::string, Known> known_;
};

}  // namespace xlaunch::store
