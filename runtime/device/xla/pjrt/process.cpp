#include "runtime/device/xla/pjrt/process.h"

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <stdexcept>
#include <thread>

namespace xlaunch::detail::xla {
namespace {

std::atomic<bool> is_exiting = false;
std::atomic<bool> is_forked_child = false;
std::atomic<int> exit_delays = 0;

/// The CPU plugin's static destructors free code that may be running. But a launch may also wait
/// for ever, for a rank that has died.
void begin_exit() {
  using Clock = std::chrono::steady_clock;
  constexpr std::chrono::seconds kPatience(5);
  if (plugins_are_gone()) return;
  auto deadline = Clock::now() + kPatience;
  for (int fewest = exit_delays; fewest > 0 && Clock::now() < deadline;) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    if (const int left = exit_delays; left < fewest) {
      fewest = left;
      deadline = Clock::now() + kPatience;
    }
  }
  is_exiting = true;
}

/// A plugin makes static objects as it goes, which are destroyed before any earlier atexit handler
/// runs. Only the exiting thread's own objects come before them all.
struct MainThreadEnd {
  ~MainThreadEnd() {
    if (syscall(SYS_gettid) == getpid()) begin_exit();
  }
};

[[maybe_unused]] const bool main_thread_is_watched = [] {
  thread_local const MainThreadEnd end;
  return true;
}();

}  // namespace

void watch_exit_and_fork() {
  std::atexit(begin_exit);  // for an exit from another thread
  pthread_atfork(nullptr, nullptr, [] { is_forked_child = true; });
}

bool plugins_are_gone() { return is_exiting || is_forked_child; }

void refuse_forked_child() {
  if (!is_forked_child) return;
  throw std::runtime_error(
      "the XLA device cannot be used in a forked child; copy its tensors to the CPU before the "
      "fork");
}

ExitDelay::ExitDelay() { ++exit_delays; }
ExitDelay::~ExitDelay() { --exit_delays; }

}  // namespace xlaunch::detail::xla
