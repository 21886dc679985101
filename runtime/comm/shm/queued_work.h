#pragma once

#include <torch/csrc/distributed/c10d/Work.hpp>

#include "runtime/comm/shm/task_queue.h"

namespace xlaunch::detail::shm {

/// A task in a queue, as c10d's handle on a collective.
class QueuedWork : public c10d::Work {
 public:
  QueuedWork(std::shared_ptr<TaskQueue> queue, TaskQueue::Ticket ticket)
      : queue_(std::move(queue)), ticket_(ticket) {}

  bool isCompleted() override { return queue_->is_done(ticket_); }
  bool wait(std::chrono::milliseconds timeout) override {
    TORCH_CHECK(timeout == kNoTimeout, "the shm backend takes its time-out from --hang-timeout");
    queue_->wait(ticket_);
    return true;
  }

 private:
  std::shared_ptr<TaskQueue> queue_;
  TaskQueue::Ticket ticket_;
};

}  // namespace xlaunch::detail::shm
