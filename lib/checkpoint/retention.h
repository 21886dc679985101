#pragma once

#include "lib/checkpoint/listing.h"
#include "lib/checkpoint/manifest_cache.h"

namespace xlaunch::store {

struct Retention {
  int keep_last = 3;
  int keep_best = 1;  // among those with a metric
  bool higher_is_better = false;
};

/// The checkpoint with the best metric, passing over those whose manifest is damaged.
std::optional<Entry> best_checkpoint(const std::shared_ptr<const Store>& store,
                                     const Location& folder, bool higher_is_better);

/// The entries to delete, given a listing with the newest first. A damaged checkpoint is neither
/// counted nor deleted. However long the listing is, only a few are checked for changes.
std::vector<Entry> find_expired(const std::vector<Entry>& entries, const Retention& retention,
                                ManifestCache& cache);

}  // namespace xlaunch::store
