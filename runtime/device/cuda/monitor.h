#pragma once

#include <deque>
#include <mutex>
#include <optional>
#include <thread>

#include "lib/contract/status_page.h"
#include "runtime/device/cuda/event.h"

namespace xlaunch::detail {

/// Tells the launcher where this rank's GPU has stopped. The host cannot: it runs ahead, and then
/// blocks in any call at all, in the same way on every rank. So events are put between the queued
/// kernels, and a thread reports the first that stays unreached.
class DeviceMonitor {
 public:
  DeviceMonitor(c10::Device device, StatusPage status);

  /// Puts an event after all that the current stream holds. `collective` names the one that the
  /// stream was made to wait for since the last mark, if any.
  void mark(std::string_view collective = {});

 private:
  struct Mark {
    Event event;
    std::string collective;
  };

  std::optional<Mark> take_oldest();
  void poll(const std::stop_token& stop);

  c10::Device device_;
  StatusPage status_;
  std::mutex mutex_;
  std::deque<Mark> marks_;
  std::jthread thread_;  // last, so that it stops first
};

}  // namespace xlaunch::detail
