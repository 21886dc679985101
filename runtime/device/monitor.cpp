#include "runtime/device/monitor.h"

#include <c10/util/Exception.h>

#include <condition_variable>

namespace xlaunch::detail {

DeviceMonitor::DeviceMonitor(StatusPage status)
    : status_(std::move(status)), thread_([this](const std::stop_token& stop) { poll(stop); }) {}

void DeviceMonitor::mark(std::function<bool()> is_reached, std::string_view collective) {
  Mark made{std::move(is_reached), std::string(collective)};
  const std::scoped_lock lock(mutex_);
  marks_.push_back(std::move(made));
}

std::optional<DeviceMonitor::Mark> DeviceMonitor::take_oldest() {
  const std::scoped_lock lock(mutex_);
  if (marks_.empty()) return std::nullopt;
  Mark oldest = std::move(marks_.front());
  marks_.pop_front();
  return oldest;
}

void DeviceMonitor::poll(const std::stop_token& stop) {
  const auto pause = [&stop] {
    std::mutex unshared;
    std::unique_lock lock(unshared);
    std::condition_variable_any().wait_for(lock, stop, std::chrono::milliseconds(100),
                                           [] { return false; });
  };
  while (!stop.stop_requested()) {
    const auto oldest = take_oldest();
    if (!oldest) {
      pause();
      continue;
    }
    status_.begin_device_wait(oldest->collective);  // first, as a stuck driver may block the query
    try {
      while (!stop.stop_requested() && !oldest->is_reached()) pause();
    } catch (const c10::Error&) {  // NOLINT(bugprone-empty-catch)
      // A device's error stays, so the training thread gets it at its next call.
    }
    status_.end_device_wait();
  }
}

}  // namespace xlaunch::detail
