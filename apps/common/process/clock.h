#pragma once

#include <chrono>
#include <cstdint>

namespace xlaunch {

/// The clock of every time-out. It excludes the time for which the job is suspended. Its state is
/// process-wide, as SIGSTOP and Ctrl-Z act on the whole process.
struct Clock {
  using duration = std::chrono::steady_clock::duration;
  using time_point = std::chrono::steady_clock::time_point;

  static time_point now();
  /// For heartbeats, which go on under Ctrl-Z: it excludes only the time under SIGSTOP.
  static time_point process_time();

  /// From now on, excludes the time under SIGSTOP or in a frozen cgroup. Starts a thread.
  static void watch_for_stops();
  static void set_suspended(bool is_suspended);
  static bool is_suspended();
  /// All the time that now() has excluded.
  static duration stopped_time();
};

using Instant = Clock::time_point;
using Seconds = std::chrono::duration<double>;

inline constexpr Instant kNever = Instant::max();

inline Instant after(Instant start, Seconds delay) {
  return start + std::chrono::duration_cast<Clock::duration>(delay);
}

inline Instant from_now(Seconds delay) { return after(Clock::now(), delay); }

inline std::int64_t unix_time_ns() {
  return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

}  // namespace xlaunch
