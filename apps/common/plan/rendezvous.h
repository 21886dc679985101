#pragma once

#include <optional>
#include <string>

namespace xlaunch {

/// Where and how the launchers of a multi-node job find each other.
struct Rendezvous {
  std::string address;  // of the coordinator, as it was given
  int port = 0;
  std::string job_id;
  int min_nodes = 1;
  int max_nodes = 1;
  /// Node ranks are assigned on joining. Otherwise each node gives its own; node 0 coordinates.
  bool is_dynamic = false;
  std::optional<bool> is_host;  // this node coordinates; if unset, the one at `address` does

  [[nodiscard]] bool is_elastic() const { return min_nodes < max_nodes; }
  /// After a static rendezvous the coordinator stops listening, and rank 0 takes the port.
  [[nodiscard]] bool shares_port() const { return !is_dynamic; }
};

}  // namespace xlaunch
