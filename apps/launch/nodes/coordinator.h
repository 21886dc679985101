#pragma once

#include <optional>

#include "apps/launch/nodes/attempt_tracker.h"
#include "apps/launch/nodes/election.h"
#include "apps/launch/nodes/listener.h"
#include "apps/launch/nodes/peers.h"
#include "apps/launch/nodes/rendezvous_round.h"
#include "lib/base/reserved_port.h"

namespace xlaunch {

/// Decides for all nodes: who is in the job, when it starts, why it ended, and what follows. It
/// lives in node 0's launcher, which talks to it as every other launcher does. With etcd, no node
/// is told of a start or of the job's success before etcd has recorded it.
///
///   to it:    hello, failed, stalled, snapshot, saving, ended, pong, suspended, resumed,
///             leaving, quit
///   from it:  challenge, welcome, refused, say, note, start, saving, stop, abort, abort_hang,
///             survey, ping, suspend, resume, exit, elect
class Coordinator {
 public:
  /// `own_node` is the socket to this launcher's agent, and `election` the one that it has won, or
  /// null without etcd. Throws UsageError when the port is taken.
  Coordinator(const Job& job, Console& console, FileDescriptor own_node, Election* election);

  void prepare(Poller& poller) const;
  void advance(const Poller& poller);
  /// This launcher is about to exit. Without etcd, that ends the job.
  void abandon(const std::string& report, int exit_code);
  /// Every launcher has been told what follows, and has disconnected.
  [[nodiscard]] bool is_closed() const { return is_closed_ && peers_.empty(); }

 private:
  /// The coordinator's last decision, while it waits for etcd.
  struct Closing {
    std::string report;
    int exit_code = 0;
    bool ends_job = true;  // otherwise only this node exits
    Instant deadline;
  };

  // coordinator_peers.cpp: launchers that come and go.
  void admit_all(Listener& listener, const Poller& poller);
  void admit(Listener& listener, Listener::JoinRequest request);
  void receive_from(Peer& peer, const Poller& poller);
  void on_leaving(Peer& peer, const Message& message);
  void on_peer_lost(Peer& peer, const std::string& report, int exit_code);
  /// Returns whether the job is suspended.
  bool broadcast_suspension();
  void say(const std::string& text);

  // coordinator.cpp: from one attempt to the next.
  void take_over();
  void begin_rendezvous(const RendezvousRound::Terms& terms);
  void advance_rendezvous(RendezvousRound& round);
  void start();
  void advance_attempt(AttemptTracker& tracker, bool is_suspended);
  void consider_scaling_up(AttemptTracker& tracker);
  void finish_attempt(const AttemptResult& result);
  void record_progress();
  void end(const std::string& report, int exit_code);
  /// Leaves the job to the other nodes, if any stays.
  void hand_over(const std::string& report, int exit_code);
  void advance_closing(Closing& closing);

  [[nodiscard]] int count() const { return static_cast<int>(peers_.size()); }
  [[nodiscard]] int max_restarts() const { return job_.plan.workers.front().place.max_restarts; }
  [[nodiscard]] bool is_recorded() const { return election_ == nullptr || election_->is_written(); }
  [[nodiscard]] Instant close_deadline() const;
  [[nodiscard]] Seconds setting(std::string_view key) const;

  const Job& job_;
  Rendezvous rendezvous_;  // with the address and port that this launcher listens on
  Console& console_;
  Election* election_;
  JobProgress progress_;
  std::optional<ReservedPort> rendezvous_port_;
  std::optional<ReservedPort> store_port_;
  std::optional<Listener> listener_;
  PeerList peers_;
  std::optional<RendezvousRound> round_;   // between attempts
  std::optional<AttemptTracker> tracker_;  // during one
  std::optional<Closing> closing_;
  bool is_closed_ = false;

  Instant start_deadline_ = kNever;  // for etcd to record a start
  Instant last_call_ = kNever;       // the end of the wait for further nodes, before growing
  Instant started_at_;
  int quick_failures_ = 0;
  std::optional<int> last_exit_code_;
};

}  // namespace xlaunch
