#pragma once

#include <atomic>
#include <cstdint>
#include <vector>

// Marks for the profiler, in the lowest layer that has any to make. They are process-wide and
// follow one thread, as libtorch's profiler does.
namespace xlaunch::detail {

enum class Phase : std::uint8_t { kData, kForward, kBackward, kWaiting, kUpdate, kSave };

struct PhaseMark {
  std::int64_t time;
  Phase phase;
  bool is_entry;
};

/// Microseconds since 1970, which is the clock of libtorch's profiler.
std::int64_t profile_time();
/// The same, but later than this thread's last, so that no phase is on both sides of an update's
/// end.
std::int64_t next_mark_time();

/// The thread is in this phase while it lives. Unless phases are recorded, that costs a branch.
class PhaseScope {
 public:
  explicit PhaseScope(Phase phase) : phase_(phase), is_marked_(are_recorded()) {
    if (is_marked_) [[unlikely]]
      mark(true);
  }
  PhaseScope(const PhaseScope&) = delete;
  PhaseScope& operator=(const PhaseScope&) = delete;
  ~PhaseScope() {
    if (is_marked_) [[unlikely]]
      mark(false);
  }

  static bool are_recorded() { return is_recording.load(std::memory_order_relaxed); }
  /// Those of this thread.
  static void start_recording();
  static std::vector<PhaseMark> stop_recording();

 private:
  void mark(bool is_entry) const;

  static inline std::atomic<bool> is_recording = false;
  Phase phase_;
  bool is_marked_;
};

}  // namespace xlaunch::detail
