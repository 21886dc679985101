#pragma once

#include <string>

#include "apps/launch/nodes/message.h"
#include "apps/launch/supervise/worker.h"

namespace xlaunch {

/// Launchers work together only when this is the same. Raise it with any change to a message.
inline constexpr int kProtocolVersion = 2;

/// What a launcher tells the coordinator of itself.
struct Introduction {
  std::string host;
  int node_rank = 0;  // as given; where nodes are numbered for it, only a wish for an order
  int processes = 1;
  Environment settings;  // those that every node must share

  static Introduction of(const Job& job);
  static Introduction read(const Message& message);
  void write(Message& message) const;

  /// Each setting in which it differs from the coordinator's, by name; empty when none does.
  [[nodiscard]] std::string differences_from(const Introduction& coordinator) const;
};

/// Shows that one side of one connection knows the secret, and tells nothing else of it.
struct Proof {
  std::string_view secret;
  std::string_view side;
  std::string_view coordinator_challenge;
  std::string_view node_challenge;

  [[nodiscard]] std::string text() const;
  /// Takes the same time wherever the two differ.
  [[nodiscard]] bool matches(std::string_view offered) const;
};

}  // namespace xlaunch
