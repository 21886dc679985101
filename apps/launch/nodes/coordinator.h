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
  /// `own_node` leads to this launcher. Throws UsageError when the port is taken.
  Coordinator(const Job& job, Console& console, FileDescriptor own_node);

  void prepare(Poller& poller) const;
  void advance(const Poller& poller);
  /// Tells every node to exit.
  void end(const std::string& report, int exit_code);
  /// Some launcher has yet to hang up.
  [[nodiscard]] bool has_peers() const { return !peers_.empty(); }

 private:
  void follow(Round& round, bool is_suspended);
  void admit_all(Door& door, const Poller& poller);
  void admit(Door& door, Door::Arrival arrival);
  void listen_to(Peer& peer, const Poller& poller);
  void on_leaving(Peer& peer, const Message& message);
  /// Returns whether the job is suspended.
  bool share_suspension();
  void on_loss(Peer& peer, const std::string& report, int exit_code);
  void begin_meeting(Seconds pause);
  void hold_meeting();
  void start();
  void consider_growing(Round& round);
  void conclude(const Verdict& verdict);
  void say(const std::string& text);
  [[nodiscard]] int count() const { return static_cast<int>(peers_.size()); }
  [[nodiscard]] Seconds setting(std::string_view key) const;

  const Job& job_;
  const Rendezvous& rendezvous_;
  Console& console_;
  HeldPort meeting_port_;
  std::optional<HeldPort> store_port_;
  std::optional<Door> door_;
  Roster peers_;
  std::optional<Round> round_;  // none while the nodes meet
  bool has_ended_ = false;

  Instant not_before_;
  Instant give_up_at_ = kNever;
  Instant last_call_ = kNever;  // for nodes that the job could use but does not need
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
