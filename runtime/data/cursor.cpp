#include "runtime/data/cursor.h"

#include <stdexcept>
#include <utility>

#include "lib/text.h"

namespace xlaunch::detail {

void Cursor::enter(const void* loader, BatchPlace place, bool is_for_training) {
  leave(loader);
  open_.push_back({loader, place, is_for_training});
}

void Cursor::leave(const void* loader) {
  std::erase_if(open_, [&](const Entry& entry) { return entry.loader == loader; });
}

void Cursor::begin_backward(bool is_counted) {
  std::erase_if(open_, [](const Entry& entry) { return !entry.is_for_training; });
  for (Entry& entry : open_) {
    if (std::exchange(entry.is_used, true)) continue;
    const BatchPlace& one = entry.place;
    const BatchPlace& last = open_.back().place;
    const bool same_weight =
        is_counted ? (one.samples == 0) == (last.samples == 0)
                   : one.samples * last.samples_in_update == last.samples * one.samples_in_update;
    if (same_weight && one.closes_update == last.closes_update) continue;
    throw std::logic_error(
        concat("two loaders' batches would weight this loss differently: this rank has ",
               one.samples, " of ", one.samples_in_update, " samples of one, and ", last.samples,
               " of ", last.samples_in_update,
               " of the other; call backward after taking each, or take an evaluation batch under "
               "torch::NoGradGuard"));
  }
}

const BatchPlace* Cursor::batch() const { return open_.empty() ? nullptr : &open_.back().place; }

const BatchPlace* Cursor::training_batch() const {
  const BatchPlace* latest = nullptr;
  for (const Entry& entry : open_) {
    if (entry.is_for_training) latest = &entry.place;
  }
  return latest;
}

}  // namespace xlaunch::detail
