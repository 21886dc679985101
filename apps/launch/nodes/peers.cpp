#include "apps/launch/nodes/peers.h"

#include <set>

#include "lib/base/host.h"
#include "lib/base/text.h"

namespace xlaunch {
namespace {

constexpr std::size_t kMostNamed = 16;

std::string list_some(std::vector<std::string> items) {
  if (items.size() > kMostNamed) {
    items.resize(kMostNamed);
    items.emplace_back("...");
  }
  return join(items, ", ");
}

std::string name_missing_ranks(const PeerList& peers, int nodes) {
  std::set<int> taken = {nodes};
  for (const Peer& peer : peers) taken.insert(peer.node.node_rank);
  std::vector<std::string> ranges;
  int first = 0;
  for (const int end : taken) {
    if (end == first + 1) ranges.push_back(concat(first));
    if (end > first + 1) ranges.push_back(concat(first, '-', end - 1));
    first = end + 1;
  }
  return (nodes - std::ssize(peers) == 1 ? "node " : "nodes ") + list_some(ranges);
}

}  // namespace

std::string Peer::name() const {
  return number ? concat("node ", *number, " (", node.host, ')') : "the node on " + node.host;
}

void Peer::tell_to_exit(const std::string& report, int exit_code) {
  if (std::exchange(was_told_to_exit, true)) return;
  connection.send(Message("exit").set("text", report).set("code", exit_code));
}

std::string name_missing(const PeerList& peers, const Rendezvous& rendezvous) {
  if (rendezvous.shares_port()) return name_missing_ranks(peers, rendezvous.max_nodes);
  std::vector<std::string> hosts;
  for (const Peer& peer : peers) hosts.push_back(peer.node.host);
  const auto count = rendezvous.min_nodes - std::ssize(peers);
  return concat(count, count == 1 ? " more node" : " more nodes", " (here: ", list_some(hosts),
                ')');
}

std::vector<Peer*> number_nodes(PeerList& peers, const Rendezvous& rendezvous) {
  std::vector<Peer*> chosen;
  for (Peer& peer : peers) {
    if (std::ssize(chosen) < rendezvous.max_nodes) chosen.push_back(&peer);
  }
  std::multimap<int, Peer*> ordered;
  for (Peer* peer : chosen) ordered.emplace(peer->is_coordinator ? -1 : peer->node.node_rank, peer);
  int number = 0;
  for (const auto& entry : ordered) {
    chosen[number] = entry.second;
    entry.second->number = number++;
  }
  return chosen;
}

std::string external_address(const std::vector<Peer*>& nodes) {
  for (const Peer* peer : nodes) {
    std::string address = local_address(peer->connection.socket());
    if (!address.empty() && !is_loopback(address)) return address;
  }
  return {};
}

}  // namespace xlaunch
