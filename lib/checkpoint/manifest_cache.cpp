#include "lib/checkpoint/manifest_cache.h"

#include <sys/stat.h>

#include <algorithm>

#include "lib/checkpoint/checkpoint.h"

namespace xlaunch::store {
namespace fs = std::filesystem;

std::optional<ManifestCache::Summary> ManifestCache::look_up(const std::string& checkpoint) {
  const auto found = known_.find(checkpoint);
  if (found != known_.end()) return found->second.summary;
  try {
    return known_.emplace(checkpoint, read(checkpoint)).first->second.summary;
  } catch (const std::runtime_error&) {
    return std::nullopt;  // not remembered, as the cause may pass
  }
}

bool ManifestCache::forget_if_changed(const std::string& checkpoint) {
  const auto is_unchanged = [](const auto& file) { return stamp_of(file.first) == file.second; };
  const auto found = known_.find(checkpoint);
  if (found == known_.end() || std::ranges::all_of(found->second.files, is_unchanged)) return false;
  known_.erase(found);
  return true;
}

ManifestCache::Stamp ManifestCache::stamp_of(const std::string& file) {
  struct stat status{};
  if (stat(file.c_str(), &status) != 0) return {};
  return {static_cast<std::int64_t>(status.st_ino), status.st_size, status.st_ctim.tv_sec,
          status.st_ctim.tv_nsec};
}

// Each file is stamped before it is checked, so that a change in between shows the next time.
ManifestCache::Known ManifestCache::read(const std::string& checkpoint) {
  Known known;
  const auto stamp = [&](const std::string& name) {
    const std::string file = fs::path(checkpoint) / name;
    known.files.emplace_back(file, stamp_of(file));
  };
  stamp(kManifestName);
  const Checkpoint contents(checkpoint);
  for (const FileInfo& file : contents.manifest().files) stamp(file.name);
  contents.verify_sizes();
  known.summary.metric = contents.manifest().metric;
  return known;
}

}  // namespace xlaunch::store
