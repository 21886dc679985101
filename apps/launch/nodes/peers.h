#pragma once

#include <list>
#include <string>

#include "apps/launch/nodes/connection.h"
#include "apps/launch/nodes/handshake.h"

namespace xlaunch {

/// A launcher that the coordinator has admitted.
struct Peer {
  Connection connection;
  NodeInfo node;
  std::optional<int> number;  // its node rank in this attempt; none on standby
  bool is_coordinator = false;
  bool is_leaving = false;
  bool is_suspended = false;
  bool was_told_to_suspend = false;
  bool was_told_to_exit = false;

  /// "node 1 (host)".
  [[nodiscard]] std::string name() const;
  /// Only the first call counts.
  void tell_to_exit(const std::string& report, int exit_code);
};

/// The coordinator's own node comes first.
using PeerList = std::list<Peer>;

/// "nodes 1, 3-5", or in a dynamic rendezvous "2 more nodes (here: a, b)".
std::string name_missing(const PeerList& peers, const Rendezvous& rendezvous);

/// Assigns the next attempt's node ranks to those that joined first, and returns them in order.
std::vector<Peer*> number_nodes(PeerList& peers, const Rendezvous& rendezvous);

/// The coordinator's address as the first node from another machine reached it; else empty.
std::string external_address(const std::vector<Peer*>& nodes);

}  // namespace xlaunch
