#pragma once

#include <list>
#include <vector>

#include "apps/common/console/console.h"
#include "apps/launch/nodes/connection.h"
#include "apps/launch/nodes/handshake.h"

namespace xlaunch {

/// The coordinator's listening socket. Only launchers with the job's id and secret get past it.
class Door {
 public:
  struct Arrival {
    Link link;
    Introduction node;
    Message welcome;  // the answer that admits it
  };

  /// Throws UsageError when the port is taken.
  Door(const Job& job, Console& console);

  void prepare(Poller& poller) const;
  std::vector<Arrival> advance(const Poller& poller);
  /// Tells the peer why, and the first few times the user too.
  void turn_away(Link& link, const std::string& reason);

 private:
  struct Stranger {
    Link link;
    std::string challenge;
  };

  void accept_all();
  std::optional<Arrival> examine(Stranger& stranger, const Message& hello);

  const Job& job_;
  Console& console_;
  FileDescriptor listener_;
  Instant resumes_at_;  // after a failure to accept
  std::list<Stranger> strangers_;
  int refusals_ = 0;
};

}  // namespace xlaunch
