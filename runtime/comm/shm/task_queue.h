#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>

namespace xlaunch::detail::shm {

/// Runs tasks one at a time, in order. Whoever waits for a task runs it, unless the background
/// thread got there first, so a small collective pays for no hand-off. After a task has thrown,
/// the ranks are out of step, and every later one fails with its error.
class TaskQueue {
 public:
  using Ticket = std::uint64_t;

  TaskQueue() = default;
  TaskQueue(const TaskQueue&) = delete;
  TaskQueue& operator=(const TaskQueue&) = delete;
  ~TaskQueue();

  /// A task that is not `in_background` runs before this returns, if nothing is ahead of it.
  Ticket submit(std::function<void()> task, bool in_background);
  void wait(Ticket ticket);
  [[nodiscard]] bool is_done(Ticket ticket);

 private:
  void run_next(std::unique_lock<std::mutex>& lock);
  void serve();

  std::mutex mutex_;
  std::condition_variable has_work_;
  std::condition_variable progressed_;
  std::deque<std::function<void()>> tasks_;
  Ticket submitted_ = 0;
  Ticket finished_ = 0;
  Ticket succeeded_ = 0;
  bool running_ = false;
  bool closing_ = false;
  std::exception_ptr failure_;
  std::thread thread_;
};

}  // namespace xlaunch::detail::shm
