#pragma once

#include <optional>

#include "apps/launch/nodes/attempt_tracker.h"
#include "apps/launch/nodes/listener.h"
#include "apps/launch/nodes/peers.h"
#include "apps/launch/supervise/reserved_port.h"

namespace xlaunch {

/// Decides for all nodes: who is in the job, when it starts, why it ended, and what follows. It
/// lives in node 0's launcher, which talks to it as every other launcher does.
///
///   to it:    hello, failed, stalled, snapshot, saving, ended, pong, suspended, resumed,
///             leaving, quit
///   from it:  challenge, welcome, refused, say, note, start, saving, stop, abort, abort_hang,
///             survey, ping, suspend, resume, exit
class Coordinator {
 public:
  /// `own_node` is the socket to this launcher's agent. Throws UsageError when the port is taken.
  Coordinator(const Job& job, Console& console, FileDescriptor own_node);

  void prepare(Poller& poller) const;
  void advance(const Poller& poller);
  /// Tells every node to exit.
  void end(const std::string& report, int exit_code);
  /// Some launcher is still connected.
  [[nodiscard]] bool has_peers() const { return !peers_.empty(); }

 private:
  void advance_attempt(AttemptTracker& tracker, bool is_suspended);
  void admit_all(Listener& listener, const Poller& poller);
  void admit(Listener& listener, Listener::JoinRequest request);
  void receive_from(Peer& peer, const Poller& poller);
  void on_leaving(Peer& peer, const Message& message);
  /// Returns whether the job is suspended.
  bool broadcast_suspension();
  void on_peer_lost(Peer& peer, const std::string& report, int exit_code);
  void begin_rendezvous(Seconds delay);
  void advance_rendezvous();
  void start();
  void consider_scaling_up(AttemptTracker& tracker);
  void finish_attempt(const AttemptResult& result);
  void say(const std::string& text);
  [[nodiscard]] int count() const { return static_cast<int>(peers_.size()); }
  [[nodiscard]] Seconds setting(std::string_view key) const;

  const Job& job_;
  const Rendezvous& rendezvous_;
  Console& console_;
  ReservedPort rendezvous_port_;
  std::optional<ReservedPort> store_port_;
  std::optional<Listener> listener_;
  PeerList peers_;
  std::optional<AttemptTracker> tracker_;  // none during a rendezvous
  bool has_ended_ = false;

  Instant not_before_;
  Instant give_up_at_ = kNever;
  Instant last_call_ = kNever;  // the end of the wait for nodes beyond the minimum
  Instant next_notice_ = kNever;
  Instant repeat_notice_at_;
  std::string last_notice_;

  Instant started_at_;
  int attempts_ = 0;
  int restarts_ = 0;
  int quick_failures_ = 0;
  std::optional<int> last_exit_code_;
};

}  // namespace xlaunch
