#include "lib/checkpoint/manifest_cache.h"

#include <algorithm>

#include "lib/checkpoint/checkpoint.h"

namespace xlaunch::store {

std::optional<ManifestCache::Summary> ManifestCache::look_up(const std::string& checkpoint) {
  const auto found = cached_.find(checkpoint);
  if (found != cached_.end()) return found->second.summary;
  Cached entry;
  // A file's version is taken before the file is checked, so that a change in between shows later.
  const auto note_version = [&](const std::string& name) {
    const Location file = Location(checkpoint) / name;
    entry.versions[file] = store_->stat(file).version;
  };
  try {
    note_version(kManifestName);
    const Checkpoint contents(store_, checkpoint);
    for (const FileInfo& file : contents.manifest().files) note_version(file.name);
    contents.verify_sizes();
    entry.summary.metric = contents.manifest().metric;
  } catch (const std::runtime_error&) {
    return std::nullopt;  // not cached, as the cause may be temporary
  }
  return cached_.emplace(checkpoint, std::move(entry)).first->second.summary;
}

bool ManifestCache::forget_if_changed(const std::string& checkpoint) {
  const auto is_unchanged = [this](const auto& file) {
    try {
      return store_->stat(file.first).version == file.second;
    } catch (const std::runtime_error&) {
      return false;
    }
  };
  const auto found = cached_.find(checkpoint);
  if (found == cached_.end() || std::ranges::all_of(found->second.versions, is_unchanged))
    return false;
  cached_.erase(found);
  return true;
}

}  // namespace xlaunch::store
