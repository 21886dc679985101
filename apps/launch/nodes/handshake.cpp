#include "apps/launch/nodes/handshake.h"

#include <algorithm>
#include <boost/hash2/sha2.hpp>

#include "lib/base/text.h"

namespace xlaunch {
namespace {

constexpr int kMostProcesses = 16384;
constexpr int kLargestNodeRank = 65535;
constexpr std::size_t kLongestHost = 255;

bool must_agree(const SettingSpec& spec) {
  if (spec.key == "recovery.max_restarts" || spec.key == "cluster.node_timeout") return true;
  // XLA's are paths, which may differ from one node to the next.
  return spec.for_runtime && !spec.key.ends_with("_timeout") && !spec.key.starts_with("xla.");
}

}  // namespace

NodeInfo NodeInfo::of(const Job& job) {
  const Rendezvous& rendezvous = job.plan.rendezvous;
  NodeInfo own{.host = job.host,
               .node_rank = job.plan.workers.front().place.node_rank,
               .processes = static_cast<int>(job.plan.workers.size())};
  for (const SettingSpec& spec : settings_table()) {
    if (must_agree(spec)) own.settings.emplace(spec.key, job.plan.settings.text(spec.key));
  }
  own.settings["--nnodes"] = rendezvous.is_elastic()
                                 ? concat(rendezvous.min_nodes, ':', rendezvous.max_nodes)
                                 : concat(rendezvous.max_nodes);
  own.settings["--rdzv-backend"] = rendezvous.is_dynamic ? "c10d" : "static";
  if (rendezvous.uses_etcd) own.settings["--rdzv-backend"] = "etcd-v2";
  // A node without it would time out while the rank is at a breakpoint.
  own.settings["--debug-rank"] = job.plan.debug_rank ? concat(*job.plan.debug_rank) : "";
  return own;
}

NodeInfo NodeInfo::read(const Message& message) {
  NodeInfo other{.host = message.text("host").substr(0, kLongestHost),
                 .node_rank = message.number("node_rank", 0, kLargestNodeRank),
                 .processes = message.number("processes", 1, kMostProcesses)};
  std::ranges::replace_if(other.host, [](char c) { return c < ' ' || c > '~'; }, '?');
  other.settings = as_pairs(unpack(message.text("settings")));
  return other;
}

void NodeInfo::write(Message& message) const {
  message.set("host", host).set("node_rank", node_rank).set("processes", processes);
  message.set("settings", pack_pairs(settings));
}

std::string NodeInfo::differences_from(const NodeInfo& coordinator) const {
  std::vector<std::string> differences;
  for (const auto& [key, expected] : coordinator.settings) {
    const std::string value = lookup(settings, key).value_or("");
    if (value == expected) continue;
    differences.push_back(
        concat(key, " is ", quote(value), " there and ", quote(expected), " on node 0"));
  }
  return join(differences, "; ");
}

std::string Proof::text() const {
  boost::hash2::hmac_sha2_256 hash(reinterpret_cast<const unsigned char*>(secret.data()),
                                   secret.size());
  const std::string claim =
      pack({std::string(side), std::string(coordinator_challenge), std::string(node_challenge)});
  hash.update(claim.data(), claim.size());
  return to_string(hash.result());
}

bool Proof::matches(std::string_view offered) const {
  const std::string expected = text();
  if (offered.size() != expected.size()) return false;
  volatile int difference = 0;
  for (std::size_t index = 0; index < expected.size(); ++index) {
    difference = difference | (expected[index] ^ offered[index]);
  }
  return difference == 0;
}

}  // namespace xlaunch
