#include "xlaunch/schedule.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <stdexcept>

#include "lib/base/text.h"

namespace xlaunch {
namespace {

/// `fall` takes the fraction of the decay that is over, and goes from 1 to 0.
Schedule warm_then_fall(std::int64_t warmup, std::int64_t total, double final_factor,
                        double (*fall)(double)) {
  if (warmup < 0 || total < warmup) {
    throw std::invalid_argument(concat("a schedule's warm-up must be from 0 to its total of ",
                                       total, " updates, not ", warmup));
  }
  return [=](std::int64_t updates) {
    if (updates < warmup) return static_cast<double>(updates + 1) / static_cast<double>(warmup);
    if (updates >= total) return final_factor;
    const double over = static_cast<double>(updates - warmup) / static_cast<double>(total - warmup);
    return final_factor + (1 - final_factor) * fall(over);
  };
}

}  // namespace

Schedule warmup_schedule(std::int64_t warmup_updates) {
  return linear_schedule(warmup_updates, std::max<std::int64_t>(warmup_updates, 0), 1);
}

Schedule linear_schedule(std::int64_t warmup_updates, std::int64_t total_updates,
                         double final_factor) {
  return warm_then_fall(warmup_updates, total_updates, final_factor,
                        [](double over) { return 1 - over; });
}

Schedule cosine_schedule(std::int64_t warmup_updates, std::int64_t total_updates,
                         double final_factor) {
  return warm_then_fall(warmup_updates, total_updates, final_factor,
                        [](double over) { return (1 + std::cos(std::numbers::pi * over)) / 2; });
}

}  // namespace xlaunch
