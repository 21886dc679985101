#pragma once

#include <cstdint>
#include <utility>
#include <vector>

namespace xlaunch::detail {

/// Where a batch stands in its update.
struct BatchPlace {
  std::int64_t samples = 0;            // on this rank; none for a filler
  std::int64_t samples_in_update = 0;  // on all ranks, in all micro-batches
  bool opens_update = true;
  bool closes_update = true;
};

/// The batch that the program is working on. Loops nest (an evaluation inside an epoch), so this
/// is the latest batch of the innermost one.
class Cursor {
 public:
  void enter(const void* loader, BatchPlace place) {
    leave(loader);
    open_.emplace_back(loader, place);
  }
  void leave(const void* loader) {
    std::erase_if(open_, [&](const auto& entry) { return entry.first == loader; });
  }

  /// Null outside any loader's loop.
  [[nodiscard]] const BatchPlace* batch() const {
    return open_.empty() ? nullptr : &open_.back().second;
  }
  [[nodiscard]] bool is_filler() const { return batch() != nullptr && batch()->samples == 0; }

  /// Set during the backward pass of a loss that has no weight, and whose gradients may be NaN.
  bool loss_is_discarded = false;

 private:
  std::vector<std::pair<const void*, BatchPlace>> open_;
};

}  // namespace xlaunch::detail
