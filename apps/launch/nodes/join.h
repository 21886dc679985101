#pragma once

#include <memory>
#include <optional>

#include "apps/launch/nodes/coordinator.h"
#include "apps/launch/supervise/event_loop.h"

namespace xlaunch {

/// How a launcher's search for the coordinator ended.
struct Membership {
  std::optional<int> exit_code;              // a signal or the job's end came first
  std::unique_ptr<Coordinator> coordinator;  // on node 0
  std::unique_ptr<Connection> connection;
  std::string coordinator_host;
};

/// Connects to the coordinator, or becomes it. `election` is null without etcd. Throws when this
/// node is refused, and after --join-timeout.
Membership join_job(const Job& job, EventLoop& loop, Election* election);

}  // namespace xlaunch
