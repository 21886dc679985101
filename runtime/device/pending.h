#pragma once

#include <functional>
#include <utility>

namespace xlaunch::detail {

/// A copy or a collective that has begun. Its tensors may not be used until `wait` has returned.
/// For tensors on a GPU that orders the current stream after it, and does not block the host.
class [[nodiscard]] Pending {
 public:
  Pending() = default;
  explicit Pending(std::function<void()> finish) : finish_(std::move(finish)) {}

  void wait() {
    if (finish_) std::exchange(finish_, nullptr)();
  }

 private:
  std::function<void()> finish_;
};

}  // namespace xlaunch::detail
