#pragma once

#include <poll.h>

#include <vector>

#include "apps/common/process/clock.h"

namespace xlaunch {

/// One turn of the event loop: each part says what it waits for, and then looks at what came.
class Poller {
 public:
  void watch(int descriptor);
  /// Also makes it ready when a write will not block.
  void watch_for_room(int descriptor);
  void wake_at(Instant time);
  /// Unlike a time on the Clock, this comes even while the job is suspended.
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
