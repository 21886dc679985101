#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace xlaunch::detail {

/// Draws with replacement. Its arithmetic is IEEE sums in one order and one product, which every
/// machine rounds alike. Checkpoints store positions, so it may never change.
class WeightTable {
 public:
  explicit WeightTable(std::vector<double> weights);

  [[nodiscard]] double total() const { return sums_.back(); }
  /// The index that these random bits choose. It is never one of weight 0.
  [[nodiscard]] std::size_t draw(std::uint64_t bits) const;

 private:
  std::vector<double> sums_;
};

}  // namespace xlaunch::detail
