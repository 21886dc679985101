#include "runtime/profile/clocks.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "runtime/comm/phase.h"

namespace xlaunch::detail {
namespace {

/// How far this rank's clock is ahead of rank 0's. At some moment of an exchange all ranks are in
/// it, so each one bounds the difference from both sides.
double clock_offset(const Communicator& ranks) {
  constexpr int kRounds = 16;
  constexpr std::string_view kAction = "the comparison of clocks";
  double least = -std::numeric_limits<double>::infinity();
  double most = std::numeric_limits<double>::infinity();
  for (int round = 0; round < kRounds; ++round) {
    const auto entered = static_cast<double>(profile_time());
    const double first_entered = ranks.agree(kAction, {entered}).at(0, 0);
    const auto left = static_cast<double>(profile_time() + 1);  // it is rounded down
    const double first_left = ranks.agree(kAction, {left}).at(0, 0);
    least = std::max(least, entered - first_left);
    most = std::min(most, left - first_entered);
  }
  // Clocks that may be the same, as on one host, are not made worse by a guess.
  return least <= 0 && most >= 0 ? 0 : std::round((least + most) / 2);
}

}  // namespace

std::int64_t earliest_on_own_clock(const Communicator& ranks, std::int64_t time) {
  const double offset = clock_offset(ranks);
  const double negated = offset - static_cast<double>(time);
  return std::llround(offset - ranks.agree("the start of the trace", {negated}).max(0));
}

}  // namespace xlaunch::detail
