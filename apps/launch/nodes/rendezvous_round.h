#pragma once

#include <string>

#include "apps/common/process/poller.h"
#include "apps/launch/nodes/peers.h"

namespace xlaunch {

/// The coordinator's wait for the nodes of one attempt.
class RendezvousRound {
 public:
  /// With at least the minimum of nodes, it waits `last_call` for `wanted` of them.
  struct Terms {
    Seconds delay{0};
    int wanted = 0;
    Seconds last_call{0};
  };
  struct Status {
    bool is_complete = false;
    bool has_timed_out = false;
    std::string text;  // to tell the nodes, if any
  };

  RendezvousRound(const Rendezvous& rendezvous, const Terms& terms, Seconds join_timeout);

  void prepare(Poller& poller) const { poller.wake_at(next_check_); }
  Status advance(const PeerList& peers);

 private:
  Status await_minimum(const PeerList& peers);

  const Rendezvous& rendezvous_;
  Terms terms_;
  Seconds join_timeout_;
  Instant not_before_;
  Instant give_up_at_;
  Instant last_call_ = kNever;
  Instant next_notice_;
  Instant repeat_notice_at_;
  Instant next_check_ = Clock::now();
  std::string last_notice_;
};

}  // namespace xlaunch
