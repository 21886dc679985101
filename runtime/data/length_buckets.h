#pragma once

#include <optional>
#include <span>
#include <vector>

#include "runtime/data/weight_table.h"
#include "xlaunch/loader.h"

namespace xlaunch::detail {

/// Updates whose samples are of similar length. The samples are sorted once, and cut into buckets
/// of whole updates. An epoch's key shuffles each bucket and the order of all the updates, so every
/// epoch has as many, and any one can be had at once. With weights, an update draws its bucket, and
/// then its samples from that. Checkpoints store positions, so none of this may ever change.
class LengthBuckets {
 public:
  struct Update {
    std::size_t bucket;
    std::int64_t first;  // in its bucket; with weights, a number for its first draw
    std::int64_t size;
    std::int64_t full_size;  // more than `size` for an epoch's one short update
  };

  /// The options have been checked.
  explicit LengthBuckets(const LoaderOptions& options);

  [[nodiscard]] std::int64_t updates() const { return updates_; }
  [[nodiscard]] std::int64_t largest_update() const { return buckets_.back().update_size; }
  [[nodiscard]] Update update(std::uint64_t key, std::int64_t number) const;
  /// Replaces each offset in the update by the index of the sample that is there.
  void find_samples(std::uint64_t key, const Update& update, std::span<std::size_t> offsets) const;

 private:
  struct Bucket {
    std::int64_t first;  // in `sorted_`
    std::int64_t samples;
    std::int64_t update_size;
    std::int64_t first_update;
    std::optional<WeightTable> weights;
  };
  void cut(const LoaderOptions& options);
  void weigh(const LoaderOptions& options);

  /// Longest first, and then by index, which is in the low half. None has weight 0.
  std::vector<std::uint64_t> sorted_;
  std::vector<Bucket> buckets_;
  std::optional<WeightTable> bucket_weights_;
  std::int64_t updates_ = 0;
  std::int64_t draws_ = 0;  // in an epoch, if that is exact
  bool shuffle_;
};

}  // namespace xlaunch::detail
