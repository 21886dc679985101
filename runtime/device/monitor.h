#pragma once

#include <deque>
#include <mutex>
#include <optional>
#include <thread>

#include "lib/contract/status_page.h"

namespace xlaunch::detail {

/// Tells the launcher where this rank's device has stopped. The host cannot: it runs ahead, and
/// then blocks in any call at all, in the same way on every rank. So marks are put between the
/// queued kernels, and a thread reports the first that stays unreached.
class DeviceMonitor {
 public:
  explicit DeviceMonitor(StatusPage status);

  /// `collective` names the one that the device must get through since the last mark, if any.
  void mark(std::function<bool()> is_reached, std::string_view collective);

 private:
  struct Mark {
    std::function<bool()> is_reached;
    std::string collective;
  };

  std::optional<Mark> take_oldest();
  void poll(const std::stop_token& stop);

  StatusPage status_;
  std::mutex mutex_;
  std::deque<Mark> marks_;
  std::jthread thread_;  // last, so that it stops first
};

}  // namespace xlaunch::detail
