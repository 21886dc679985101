#include "apps/common/process/clock.h"

#include <mutex>
#include <thread>

namespace xlaunch {
namespace {

constexpr std::chrono::milliseconds kTick{100};

struct ClockState {
  Instant last_reading;
  Clock::duration stopped{0};
  Clock::duration suspended{0};
  bool is_ticking = false;
  bool is_suspended = false;
};

std::mutex clock_mutex;
ClockState clock_state;

ClockState read_clock() {
  const std::scoped_lock lock(clock_mutex);
  const Instant now = std::chrono::steady_clock::now();
  Clock::duration gap = now - clock_state.last_reading;
  clock_state.last_reading = now;
  // A process is not told that it was stopped, so infer that from the thread's missed ticks.
  if (clock_state.is_ticking && gap > 3 * kTick) {
    clock_state.stopped += gap - kTick;
    gap = kTick;
  }
  if (clock_state.is_suspended) clock_state.suspended += gap;
  return clock_state;
}

void set_clock_flag(bool ClockState::* flag, bool value) {
  read_clock();
  const std::scoped_lock lock(clock_mutex);
  clock_state.*flag = value;
}

}  // namespace

Instant Clock::now() {
  const ClockState state = read_clock();
  return state.last_reading - state.stopped - state.suspended;
}

Instant Clock::process_time() {
  const ClockState state = read_clock();
  return state.last_reading - state.stopped;
}

void Clock::watch_for_stops() {
  set_clock_flag(&ClockState::is_ticking, true);
  std::thread([] {
    while (true) {
      std::this_thread::sleep_for(kTick);
      read_clock();
    }
  }).detach();
}

void Clock::set_suspended(bool is_suspended) {
  set_clock_flag(&ClockState::is_suspended, is_suspended);
}

bool Clock::is_suspended() { return read_clock().is_suspended; }

Clock::duration Clock::stopped_time() {
  const ClockState state = read_clock();
  return state.stopped + state.suspended;
}

}  // namespace xlaunch
