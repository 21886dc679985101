#include "runtime/comm/phase.h"

#include <algorithm>
#include <chrono>
#include <mutex>
#include <thread>
#include <utility>

namespace xlaunch::detail {
namespace {

struct RecordedPhases {
  std::mutex mutex;
  std::thread::id thread;
  std::vector<PhaseMark> marks;
};

RecordedPhases& recorded_phases() {
  static auto* const recorded = new RecordedPhases;  // a static runtime may end after any static
  return *recorded;
}

}  // namespace

std::int64_t profile_time() {
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  return std::chrono::floor<std::chrono::microseconds>(now).count();
}

std::int64_t next_mark_time() {
  thread_local std::int64_t last = 0;
  last = std::max(last + 1, profile_time());
  return last;
}

void PhaseScope::start_recording() {
  RecordedPhases& recorded = recorded_phases();
  const std::scoped_lock lock(recorded.mutex);
  recorded.thread = std::this_thread::get_id();
  is_recording = true;
}

std::vector<PhaseMark> PhaseScope::stop_recording() {
  RecordedPhases& recorded = recorded_phases();
  const std::scoped_lock lock(recorded.mutex);
  recorded.thread = {};
  is_recording = false;
  return std::exchange(recorded.marks, {});
}

void PhaseScope::mark(bool is_entry) const {
  RecordedPhases& recorded = recorded_phases();
  const std::scoped_lock lock(recorded.mutex);
  if (recorded.thread == std::this_thread::get_id())
    recorded.marks.push_back({next_mark_time(), phase_, is_entry});
}

}  // namespace xlaunch::detail
