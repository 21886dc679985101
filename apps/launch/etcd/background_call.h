#pragma once

#include <future>
#include <thread>

#include "apps/common/process/poller.h"
#include "lib/base/file_descriptor.h"

namespace xlaunch {

/// Runs a function that blocks on a thread of its own, and wakes the event loop when it returns.
/// Nothing waits for the thread, so the function must own all that it uses.
template <typename Result>
class BackgroundCall {
 public:
  explicit BackgroundCall(std::packaged_task<Result()> task) : result_(task.get_future()) {
    Pipe pipe = make_pipe();
    done_ = std::move(pipe.read_end);
    std::thread([task = std::move(task), open = std::move(pipe.write_end)]() mutable {
      task();
      open.close();
    }).detach();
  }

  void prepare(Poller& poller) const { poller.watch(done_.get()); }
  [[nodiscard]] bool is_done() const {
    return result_.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  }
  /// Call it once. It throws what the function threw.
  Result take() { return result_.get(); }

 private:
  std::future<Result> result_;
  FileDescriptor done_;
};

}  // namespace xlaunch
