#pragma once

#include <poll.h>

#include <vector>

#include "apps/common/process/clock.h"

namespace xlaunch {

/// One iteration of an event loop. Each part registers what it waits for in its prepare(), and
/// after wait() handles the result in its advance().
class Poller {
 public:
  void watch(int descriptor);
  /// Also makes it ready when a write will not block.
  void watch_writable(int descriptor);
  void wake_at(Instant time);
  /// Unlike wake_at, this fires even while the job is suspended.
  void wake_after(Seconds delay);
  void wait();
  /// Whether a read will not block: there is data, or the other end has gone.
  [[nodiscard]] bool is_ready(int descriptor) const;

 private:
  std::vector<pollfd> watched_;
  Instant deadline_ = kNever;
  Seconds longest_ = std::chrono::hours(1);
};

}  // namespace xlaunch
