#include "apps/common/process/poller.h"

#include <algorithm>

#include "lib/base/file_descriptor.h"

namespace xlaunch {

void Poller::watch(int descriptor) { watched_.push_back({descriptor, POLLIN, 0}); }

void Poller::watch_writable(int descriptor) { watched_.push_back({descriptor, POLLOUT, 0}); }

void Poller::wake_at(Instant time) { deadline_ = std::min(deadline_, time); }

void Poller::wake_after(Seconds delay) { longest_ = std::min(longest_, delay); }

void Poller::wait() {
  const Instant now = Clock::now();
  if (deadline_ <= now || (deadline_ != kNever && !Clock::is_suspended()))
    wake_after(deadline_ - now);
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(std::max(longest_, Seconds(0)));
  const int timeout = static_cast<int>(left.count());
  const int result = poll(watched_.data(), watched_.size(), timeout);
  if (result < 0 && errno != EINTR) checked(result, "cannot wait for the workers");
  std::erase_if(watched_, [](const pollfd& entry) { return entry.revents == 0; });
}

bool Poller::is_ready(int descriptor) const {
  return std::ranges::find(watched_, descriptor, &pollfd::fd) != watched_.end();
}

}  // namespace xlaunch
