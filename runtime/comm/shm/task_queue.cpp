#include "runtime/comm/shm/task_queue.h"

namespace xlaunch::detail::shm {

TaskQueue::~TaskQueue() {
  {
    const std::scoped_lock lock(mutex_);
    closing_ = true;
  }
  has_work_.notify_one();
  if (thread_.joinable()) thread_.join();
}

TaskQueue::Ticket TaskQueue::submit(std::function<void()> task, bool in_background) {
  std::unique_lock lock(mutex_);
  const bool idle = finished_ == submitted_;
  tasks_.push_back(std::move(task));
  const Ticket ticket = ++submitted_;
  if (idle && !in_background) {
    run_next(lock);
  } else {
    if (!thread_.joinable()) thread_ = std::thread(&TaskQueue::serve, this);
    has_work_.notify_one();
  }
  return ticket;
}

void TaskQueue::wait(Ticket ticket) {
  std::unique_lock lock(mutex_);
  while (finished_ < ticket) {
    if (running_) {
      progressed_.wait(lock);
    } else {
      run_next(lock);
    }
  }
  if (ticket > succeeded_) std::rethrow_exception(failure_);
}

bool TaskQueue::is_done(Ticket ticket) {
  const std::scoped_lock lock(mutex_);
  return finished_ >= ticket;
}

void TaskQueue::run_next(std::unique_lock<std::mutex>& lock) {
  auto task = std::move(tasks_.front());
  tasks_.pop_front();
  running_ = true;
  auto failure = failure_;
  lock.unlock();
  try {
    if (!failure) task();
  } catch (...) {
    failure = std::current_exception();
  }
  task = nullptr;  // its tensors go before its waiter wakes
  lock.lock();
  running_ = false;
  failure_ = failure;
  ++finished_;
  if (!failure) succeeded_ = finished_;
  progressed_.notify_all();
  if (!tasks_.empty()) has_work_.notify_one();
}

void TaskQueue::serve() {
  std::unique_lock lock(mutex_);
  while (true) {
    has_work_.wait(lock, [this] { return closing_ || (!running_ && !tasks_.empty()); });
    if (closing_) return;
    run_next(lock);
  }
}

}  // namespace xlaunch::detail::shm
