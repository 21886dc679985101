#pragma once

#include <optional>
#include <string>

#include "lib/base/job_attempt.h"

namespace xlaunch {

/// Where and how the launchers of a multi-node job find each other.
struct Rendezvous {
  std::string address;  // of the coordinator or of etcd, as it was given
  int port = 0;
  std::string job_id;
  int min_nodes = 1;
  int max_nodes = 1;
  /// Node ranks are assigned on joining. Otherwise each node gives its own; node 0 coordinates.
  bool is_dynamic = false;
  std::optional<bool> is_host;  // this node coordinates; if unset, the one at `address` does
  bool uses_etcd = false;       // which elects the coordinator
  std::string etcd_prefix;
  std::optional<std::string> local_address;  // MASTER_ADDR, if this node coordinates
  std::optional<double> read_timeout;
  std::optional<double> close_timeout;
  std::optional<JobAttempt> first_attempt;  // if this launch carries an earlier one's job on

  [[nodiscard]] bool is_elastic() const { return min_nodes < max_nodes; }
  /// After a static rendezvous the coordinator stops listening, and rank 0 takes the port.
  [[nodiscard]] bool shares_port() const { return !is_dynamic; }
};

}  // namespace xlaunch
