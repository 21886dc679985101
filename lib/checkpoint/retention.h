#pragma once

#include "lib/checkpoint/manifest_cache.h"

namespace xlaunch::store {

struct Retention {
  int keep_last = 3;
  int keep_best = 1;  // among those with a metric
  bool higher_is_better = false;
};

/// A checkpoint in a folder's listing.
struct Entry {
  std::string path;  // far cheaper to copy than a std::filesystem::path
  std::int64_t step = 0;
  std::int64_t serial = 1;  // higher for a later save of the same step
  std::optional<double> metric;
};

/// Those with a metric. Among equals the order stays. A NaN is no metric.
std::vector<Entry> best_first(std::vector<Entry> entries, bool higher_is_better);

/// Which to delete, of a listing with the newest first. A damaged checkpoint is neither counted nor
/// deleted. It looks at the files of only a few, however many there are.
std::vector<Entry> find_expired(const std::vector<Entry>& entries, const Retention& retention,
                                ManifestCache& cache);

}  // namespace xlaunch::store
