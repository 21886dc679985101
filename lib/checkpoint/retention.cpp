#include "lib/checkpoint/retention.h"

#include <algorithm>
#include <cmath>

#include "lib/checkpoint/checkpoint.h"

namespace xlaunch::store {
namespace {

constexpr std::size_t kMaxSpotChecks = 32;

/// Drops those whose metric is absent or NaN. Equal metrics keep their order.
std::vector<Entry> best_first(std::vector<Entry> entries, bool higher_is_better) {
  std::erase_if(entries,
                [](const Entry& entry) { return !entry.metric || std::isnan(*entry.metric); });
  std::ranges::stable_sort(entries, [higher_is_better](const Entry& a, const Entry& b) {
    return higher_is_better ? a.metric > b.metric : a.metric < b.metric;
  });
  return entries;
}

struct Choice {
  std::vector<Entry> best;
  std::vector<Entry> expired;
};

Choice choose(const std::vector<Entry>& entries, const Retention& retention, ManifestCache& cache) {
  Choice choice;
  std::vector<Entry> current;
  for (const Entry& entry : entries) {
    const auto summary = cache.look_up(entry.path);
    if (!summary) continue;
    const bool is_superseded = !current.empty() && current.back().step == entry.step;
    if (is_superseded || std::ssize(current) >= retention.keep_last)
      choice.expired.push_back(entry);
    if (!is_superseded) current.push_back({entry.path, entry.step, entry.serial, summary->metric});
  }
  choice.best = best_first(std::move(current), retention.higher_is_better);
  choice.best.resize(std::min<std::size_t>(choice.best.size(), retention.keep_best));
  std::erase_if(choice.expired, [&](const Entry& entry) {
    return std::ranges::count(choice.best, entry.path, &Entry::path) > 0;
  });
  return choice;
}

}  // namespace

std::optional<Entry> best_checkpoint(const std::shared_ptr<const Store>& store,
                                     const Location& folder, bool higher_is_better) {
  std::vector<Entry> entries;
  for (Entry& entry : list_checkpoints(*store, folder)) {
    if (!entries.empty() && entries.back().step == entry.step) continue;  // superseded
    try {
      entry.metric = Checkpoint(store, entry.path).manifest().metric;
    } catch (const DamagedError&) {
      continue;
    }
    entries.push_back(std::move(entry));
  }
  entries = best_first(std::move(entries), higher_is_better);
  if (entries.empty()) return std::nullopt;
  return entries.front();
}

std::vector<Entry> find_expired(const std::vector<Entry>& entries, const Retention& retention,
                                ManifestCache& cache) {
  // Each save shifts the entries by one place, so that over several saves all are checked.
  const std::size_t stride = (entries.size() + kMaxSpotChecks - 1) / kMaxSpotChecks;
  for (std::size_t at = 0; at < entries.size(); at += stride)
    cache.forget_if_changed(entries[at].path);

  // Nothing is deleted on stale data: if an expired or a best one has changed, choose again.
  const auto has_changed = [&](const Entry& entry) { return cache.forget_if_changed(entry.path); };
  Choice choice = choose(entries, retention, cache);
  if (std::ranges::none_of(choice.expired, has_changed) &&
      std::ranges::none_of(choice.best, has_changed)) {
    return std::move(choice.expired);
  }
  for (const Entry& entry : entries) cache.forget_if_changed(entry.path);
  return choose(entries, retention, cache).expired;
}

}  // namespace xlaunch::store
