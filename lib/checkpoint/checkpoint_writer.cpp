#include "lib/checkpoint/checkpoint_writer.h"

#include <algorithm>

#include "lib/base/error.h"
#include "lib/base/text.h"

namespace xlaunch::store {
namespace {

/// A name for the step that nothing in the folder has, and that sorts after its earlier saves.
std::string next_name(std::int64_t step, const std::vector<Store::Child>& children,
                      const std::vector<Entry>& entries) {
  const auto latest = std::ranges::find(entries, step, &Entry::step);
  for (std::int64_t serial = latest == entries.end() ? 1 : latest->serial + 1;; ++serial) {
    std::string name = checkpoint_name(step, serial);
    if (std::ranges::count(children, name, &Store::Child::name) == 0) return name;
  }
}

}  // namespace

CheckpointWriter::CheckpointWriter(std::shared_ptr<Store> store, Location folder)
    : store_(std::move(store)),
      folder_(std::move(folder)),
      lock_(store_->lock(folder_)),
      cache_(store_) {}

Location CheckpointWriter::begin(std::int64_t step) {
  const std::vector<Store::Child> children = store_->list(folder_);
  return store_->begin(folder_ / next_name(step, children, checkpoints_among(folder_, children)));
}

Location CheckpointWriter::commit(const Location& staged, Manifest manifest,
                                  const Retention& retention) {
  if (retention.keep_last < 1 || retention.keep_best < 0) {
    throw UsageError(concat("keep_last must be at least 1 and keep_best at least 0, not ",
                            retention.keep_last, " and ", retention.keep_best));
  }
  const std::vector<Store::Child> children = store_->list(folder_);
  std::vector<Entry> entries = checkpoints_among(folder_, children);
  const auto earlier =
      std::ranges::equal_range(entries, manifest.step, std::greater(), &Entry::step);
  for (const Entry& entry : earlier) {
    cache_.forget_if_changed(entry.path);
    const auto whole = cache_.look_up(entry.path);
    if (whole && !manifest.metric) manifest.metric = whole->metric;
    if (whole) break;
  }
  const std::string text = manifest.to_text();
  const auto file = store_->write(staged / kManifestName);
  file->write(text.data(), text.size());
  file->commit();
  // A checkpoint that cannot be read back must not cause an older one to be deleted.
  Checkpoint(store_, staged).verify_sizes();

  Location committed =
      store_->commit(staged, folder_ / next_name(manifest.step, children, entries));
  cache_.forget(committed);  // someone may have deleted one of that name
  entries.insert(earlier.begin(), {committed, manifest.step});

  std::vector<std::string> expired;
  for (const Entry& entry : find_expired(entries, retention, cache_)) {
    // The new one stays even if the run has gone back to an earlier step.
    if (entry.path != committed.native()) expired.push_back(entry.name());
  }
  store_->remove(folder_, expired);
  for (const std::string& name : expired) cache_.forget_if_changed(folder_ / name);
  return committed;
}

}  // namespace xlaunch::store
