#pragma once

#include <string>

#include "apps/launch/nodes/message.h"
#include "apps/launch/supervise/worker.h"

namespace xlaunch {

/// Launchers work together only when this is the same. Raise it with any change to a message.
inline constexpr int kProtocolVersion = 5;

/// What a launcher tells the coordinator of itself.
struct NodeInfo {
  std::string host;
  int node_rank = 0;  // as given; in a dynamic rendezvous, only a sort key
  int processes = 1;
  Environment settings;  // those that every node must share

  static NodeInfo of(const Job& job);
  static NodeInfo read(const Message& message);
  void write(Message& message) const;

  /// Each setting in which it differs from the coordinator's, by name; empty when none does.
  [[nodiscard]] std::string differences_from(const NodeInfo& coordinator) const;
};

/// An HMAC by which one side of a connection proves that it knows the secret.
struct Proof {
  std::string_view secret;
  std::string_view side;
  std::string_view coordinator_challenge;
  std::string_view node_challenge;

  [[nodiscard]] std::string text() const;
  /// In constant time.
  [[nodiscard]] bool matches(std::string_view offered) const;
};

}  // namespace xlaunch
