#pragma once

#include <chrono>

namespace xlaunch {

using Clock = std::chrono::steady_clock;
using Instant = Clock::time_point;
using Seconds = std::chrono::duration<double>;

inline constexpr Instant kNever = Instant::max();

inline Instant from_now(Seconds delay) {
  return Clock::now() + std::chrono::duration_cast<Clock::duration>(delay);
}

}  // namespace xlaunch
