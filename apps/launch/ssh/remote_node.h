#pragma once

#include <string>
#include <vector>

#include "apps/launch/nodes/message.h"
#include "lib/base/environment.h"

// The far end of an ssh session. Killing ssh does not end its command, so this end watches its
// standard input, on which the order, signals and heartbeats come.
namespace xlaunch {

struct RemoteOrder {
  std::string folder;
  std::vector<std::string> arguments;  // of `xlaunch run`
  Environment variables;
  std::string node_timeout;

  [[nodiscard]] Message as_message() const;
};

/// Runs the node that is ordered, ends it if the first launcher goes, and returns its exit code.
int run_remote_node();

}  // namespace xlaunch
