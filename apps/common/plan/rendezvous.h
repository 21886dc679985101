#pragma once

#include <optional>
#include <string>

namespace xlaunch {

/// Where and on what terms the launchers of a job on several nodes meet.
struct Rendezvous {
  std::string address;  // of the coordinator, as it was given
  int port = 0;
  std::string job_id;
  int min_nodes = 1;
  int max_nodes = 1;
  /// Nodes are numbered as they come. Otherwise each brings its own number, and node 0 coordinates.
  bool numbers_nodes = false;
  std::optional<bool> is_host;  // this node coordinates; if unset, the one at `address` does

  [[nodiscard]] bool is_elastic() const { return min_nodes < max_nodes; }
  /// Once all have met, the coordinator stops listening and rank 0 takes the port.
  [[nodiscard]] bool shares_port() const { return !numbers_nodes; }
};

/// One node's part of a job.
struct NodeShare {
  int node_rank = 0;
  int nodes = 1;
  int first_rank = 0;
  int world_size = 1;
};

}  // namespace xlaunch
