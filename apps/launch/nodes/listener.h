#pragma once

#include <list>
#include <vector>

#include "apps/common/console/console.h"
#include "apps/launch/nodes/connection.h"
#include "apps/launch/nodes/handshake.h"

namespace xlaunch {

/// The coordinator's listening socket. It passes on only launchers with the job's id and secret.
class Listener {
 public:
  struct JoinRequest {
    Connection connection;
    NodeInfo node;
    Message welcome;  // the answer that admits it
  };

  /// Throws UsageError when the port is taken.
  Listener(const Job& job, const Rendezvous& rendezvous, Console& console);

  void prepare(Poller& poller) const;
  std::vector<JoinRequest> advance(const Poller& poller);
  /// Sends the reason to the peer, and prints the first few.
  void refuse(Connection& connection, const std::string& reason);

 private:
  struct Pending {
    Connection connection;
    std::string challenge;
  };

  void accept_all();
  std::optional<JoinRequest> authenticate(Pending& pending, const Message& hello);

  const Job& job_;
  Console& console_;
  FileDescriptor socket_;
  Instant resumes_at_;  // after a failure to accept
  std::list<Pending> pending_;
  int refusals_ = 0;
};

}  // namespace xlaunch
