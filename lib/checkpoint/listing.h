#pragma once

#include <optional>

#include "lib/checkpoint/store.h"

namespace xlaunch::store {

/// A checkpoint in a folder's listing.
struct Entry {
  std::string path;  // far cheaper to copy than a Location
  std::int64_t step = 0;
  std::int64_t serial = 1;       // higher for a later save of the same step
  std::optional<double> metric;  // a listing leaves it empty

  [[nodiscard]] std::string name() const { return Location(path).filename(); }
};

/// "step-000000040", and "step-000000040-2" for the second save of that step.
std::string checkpoint_name(std::int64_t step, std::int64_t serial);
/// Nothing unless `checkpoint_name` gives that name: "step-5" is the user's own.
std::optional<Entry> parse_checkpoint_name(const Location& folder, const std::string& name);

/// The committed checkpoints among a folder's children, whole or damaged, newest first.
std::vector<Entry> checkpoints_among(const Location& folder,
                                     const std::vector<Store::Child>& children);

inline std::vector<Entry> list_checkpoints(const Store& store, const Location& folder) {
  return checkpoints_among(folder, store.list(folder));
}

}  // namespace xlaunch::store
