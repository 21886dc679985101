#pragma once

#include <string>
#include <vector>

#include "apps/launch/nodes/message.h"
#include "lib/base/environment.h"

// The remote side of an ssh session. Killing ssh does not end its command, so this side watches its
// standard input, which carries the request, signals and heartbeats.
namespace xlaunch {

struct RemoteRequest {
  std::string folder;
  std::vector<std::string> arguments;  // of `xlaunch run`
  Environment variables;
  std::string node_timeout;

  [[nodiscard]] Message as_message() const;
};

/// Runs the requested launcher, stops it if the connection closes, and returns its exit code.
int run_remote_node();

}  // namespace xlaunch
