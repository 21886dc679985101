#pragma once

#include <optional>

#include "apps/common/console/console.h"
#include "apps/launch/nodes/connection.h"
#include "apps/launch/supervise/worker.h"

namespace xlaunch {

/// Connects to the coordinator, retrying until it admits this node, as nodes start in any order.
class Connector {
 public:
  struct Admission {
    Connection connection;
    std::string coordinator_host;
  };

  Connector(const Job& job, std::string host, int port, Console& console);

  void prepare(Poller& poller) const;
  /// Throws UsageError when it is refused, and std::runtime_error after --join-timeout.
  std::optional<Admission> advance(const Poller& poller);
  /// Why this launcher could not be the coordinator, for the messages.
  void note_listen_error(const std::string& why) {
    listen_error_ = "; this launcher could not be node 0: " + why;
  }
  /// Between two tries.
  [[nodiscard]] bool is_idle() const { return !connection_; }
  /// At the last try the machine answered, but nothing listened.
  [[nodiscard]] bool is_port_closed() const;

 private:
  void connect();
  void disconnect(const std::string& why);
  /// True once this node is admitted.
  bool handshake(Connection& connection, const Message& message);

  const Job& job_;
  Console& console_;
  std::string host_;
  int port_;
  std::string endpoint_;
  Instant began_ = Clock::now();
  Instant deadline_;
  Instant next_try_ = began_;
  Instant next_notice_;
  std::size_t tries_ = 0;
  std::string address_;
  std::string last_error_ = "no answer yet";
  std::string listen_error_;
  std::optional<Connection> connection_;
  std::string their_challenge_;
  std::string our_challenge_;
};

}  // namespace xlaunch
