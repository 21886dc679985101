#include "runtime/data/weight_table.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

namespace xlaunch::detail {

WeightTable::WeightTable(std::vector<double> weights) : sums_(std::move(weights)) {
  std::partial_sum(sums_.begin(), sums_.end(), sums_.begin());
}

std::size_t WeightTable::draw(std::uint64_t bits) const {
  const double fraction = static_cast<double>(bits >> 11U) * 0x1p-53;
  // The product can round up to a total that is subnormal.
  const double point = std::min(fraction * total(), std::nextafter(total(), 0.0));
  return std::ranges::upper_bound(sums_, point) - sums_.begin();
}

}  // namespace xlaunch::detail
