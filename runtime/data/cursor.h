#pragma once

#include <cstdint>
#include <vector>

namespace xlaunch::detail {

/// Where a batch stands in its update.
struct BatchPlace {
  std::int64_t samples = 0;            // on this rank; none for a filler
  std::int64_t samples_in_update = 0;  // on all ranks, in all micro-batches
  bool opens_update = true;
  bool closes_update = true;
};

/// The batches that the program is working on, one for each loader. Loops nest, as with an
/// evaluation inside an epoch.
class Cursor {
 public:
  /// A batch taken with gradients off is for evaluation, and never weights an update.
  void enter(const void* loader, BatchPlace place, bool is_for_training);
  void leave(const void* loader);
  /// Evaluation is over. Throws if the batches taken for this pass would weight it differently.
  void begin_backward(bool is_counted);

  /// The latest, or null if there is none.
  [[nodiscard]] const BatchPlace* batch() const;
  [[nodiscard]] const BatchPlace* training_batch() const;
  [[nodiscard]] bool is_filler() const { return batch() != nullptr && batch()->samples == 0; }

  /// Set during the backward pass of a loss that has no weight, and whose gradients may be NaN.
  bool loss_is_discarded = false;

 private:
  struct Entry {
    const void* loader;
    BatchPlace place;
    bool is_for_training;
    bool is_used = false;
  };
  std::vector<Entry> open_;
};

}  // namespace xlaunch::detail
