#pragma once

#include <list>
#include <string>

#include "apps/launch/nodes/connection.h"
#include "apps/launch/nodes/handshake.h"

namespace xlaunch {

/// A launcher that the coordinator has admitted.
struct Peer {
  Link link;
  Introduction node;
  std::optional<int> number;  // in the present attempt; none while it stands by
  bool is_coordinator = false;
  bool is_leaving = false;
  bool is_suspended = false;
  bool was_told_to_suspend = false;
  bool is_dismissed = false;  // it has been told to exit

  /// "node 1 (host)".
  [[nodiscard]] std::string name() const;
};

/// The coordinator's own node comes first.
using Roster = std::list<Peer>;

/// "nodes 1, 3-5", or where they have no numbers yet "2 more nodes (here: a, b)".
std::string name_missing(const Roster& peers, const Rendezvous& rendezvous);

/// Numbers the nodes of the next attempt, of which earlier comers have the better claim, and
/// returns them in order.
std::vector<Peer*> number_nodes(Roster& peers, const Rendezvous& rendezvous);

/// The coordinator's address as the first node from another machine reached it; else empty.
std::string outward_address(const std::vector<Peer*>& nodes);

}  // namespace xlaunch
