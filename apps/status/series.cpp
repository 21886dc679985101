#include "apps/status/series.h"

#include <algorithm>
#include <cmath>

namespace xlaunch::status {

void Series::Bucket::merge(const Bucket& later) {
  if (count == 0) first_step = later.first_step;
  last_step = later.last_step;
  count += later.count;
  if (later.finite == 0) return;
  finite += later.finite;
  min = std::min(min, later.min);
  max = std::max(max, later.max);
  // A sum could overflow.
  const double share = static_cast<double>(later.finite) / static_cast<double>(finite);
  mean = std::clamp(mean * (1 - share) + later.mean * share, min, max);
}

double Series::Bucket::middle_step() const {
  return static_cast<double>(first_step + last_step) / 2;
}

void Series::add(std::int64_t step, double value) {
  latest_ = value;
  if (buckets_.empty() || buckets_.back().count == values_per_bucket_) {
    if (buckets_.size() == most_buckets_) {
      for (std::size_t index = 0; index < most_buckets_ / 2; ++index) {
        buckets_[index] = buckets_[2 * index];
        buckets_[index].merge(buckets_[2 * index + 1]);
      }
      buckets_.resize(most_buckets_ / 2);
      values_per_bucket_ *= 2;
    }
    buckets_.emplace_back();
  }
  buckets_.back().merge({step, step, 1, std::isfinite(value) ? 1 : 0, value, value, value});
}

Series::Bucket Series::whole() const {
  Bucket all;
  for (const Bucket& bucket : buckets_) all.merge(bucket);
  return all;
}

}  // namespace xlaunch::status
