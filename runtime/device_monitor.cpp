#include "runtime/device_monitor.h"

#include <c10/core/DeviceGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <c10/util/ScopeExit.h>

#include <condition_variable>

namespace xlaunch::detail {

DeviceMonitor::DeviceMonitor(c10::Device device, StatusPage status)
    : device_(device),
      status_(std::move(status)),
      thread_([this](const std::stop_token& stop) { poll(stop); }) {}

void DeviceMonitor::mark(std::string_view collective) {
  c10::Event event(device_.type());
  event.record(c10::impl::VirtualGuardImpl(device_.type()).getStream(device_));
  const std::scoped_lock lock(mutex_);
  marks_.push_back({std::move(event), std::string(collective)});
}

void DeviceMonitor::poll(const std::stop_token& stop) {
  constexpr std::chrono::milliseconds kPollInterval{100};
  bool was_busy = false;
  bool is_stalled = false;
  const auto end_stall = [&] {
    if (std::exchange(is_stalled, false)) status_.end_device_wait();
  };
  const auto at_exit = c10::make_scope_exit(end_stall);
  try {
    const c10::DeviceGuard on_our_device(device_);  // or a query would make a context on GPU 0
    std::condition_variable_any timer;
    std::unique_lock lock(mutex_);
    while (!timer.wait_for(lock, stop, kPollInterval, [&] { return stop.stop_requested(); })) {
      const std::size_t before = marks_.size();
      while (!marks_.empty() && marks_.front().event.query()) marks_.pop_front();
      const bool has_stood_still = was_busy && marks_.size() == before;
      was_busy = !marks_.empty();
      if (!has_stood_still) {
        end_stall();
      } else if (!std::exchange(is_stalled, true)) {
        status_.begin_device_wait(marks_.front().collective);
      }
    }
  } catch (const c10::Error&) {  // NOLINT(bugprone-empty-catch)
    // A device's error stays, so the training thread gets it at its next call.
  }
}

}  // namespace xlaunch::detail
