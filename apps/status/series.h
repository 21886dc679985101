#pragma once

#include <cstdint>
#include <limits>
#include <vector>

namespace xlaunch::status {

/// A metric's values in bounded memory. Consecutive values share a bucket, which keeps their
/// extremes, so that no spike is lost.
class Series {
 public:
  struct Bucket {
    std::int64_t first_step = 0;
    std::int64_t last_step = 0;
    std::int64_t count = 0;
    std::int64_t finite = 0;
    // Of the finite values.
    double min = std::numeric_limits<double>::infinity();
    double max = -std::numeric_limits<double>::infinity();
    double mean = 0;

    void merge(const Bucket& later);
    [[nodiscard]] double middle_step() const;
  };

  /// `most_buckets` is even.
  explicit Series(std::size_t most_buckets) : most_buckets_(most_buckets) {}

  void add(std::int64_t step, double value);

  [[nodiscard]] const std::vector<Bucket>& buckets() const { return buckets_; }
  [[nodiscard]] bool is_thinned() const { return values_per_bucket_ > 1; }
  [[nodiscard]] double latest() const { return latest_; }
  /// All values as one bucket.
  [[nodiscard]] Bucket whole() const;

 private:
  std::size_t most_buckets_;
  std::int64_t values_per_bucket_ = 1;
  std::vector<Bucket> buckets_;
  double latest_ = 0;
};

}  // namespace xlaunch::status
