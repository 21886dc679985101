#pragma once

#include <functional>

#include "apps/launch/nodes/message.h"
#include "apps/launch/supervise/worker_group.h"

namespace xlaunch {

/// This node's ranks in one attempt: it obeys the coordinator's AttemptTracker, and reports to it.
class NodeAttempt {
 public:
  using Send = std::function<void(const Message&)>;

  /// `start` is the coordinator's order, and `socket` leads to it. Throws ProtocolError.
  NodeAttempt(const Job& job, Attempt attempt, const Message& start, int socket, Console& console,
              Send send);

  void handle(const Message& message);
  void report_save_request();
  /// Returns whether the ranks have ended.
  bool report();

  WorkerGroup& group() { return group_; }

 private:
  void report_stall(const Stall& stall);

  const Job& job_;
  Console& console_;
  Send send_;
  WorkerGroup group_;
  bool was_compiling_ = false;
  bool has_reported_failure_ = false;
};

}  // namespace xlaunch
