#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "apps/common/process/poller.h"
#include "apps/launch/nodes/attempt_result.h"
#include "apps/launch/nodes/message.h"
#include "lib/contract/settings.h"

namespace xlaunch {

/// One attempt as the coordinator sees it: from the start until every node has ended or is lost.
class Round {
 public:
  /// Sends a message to every node of the attempt.
  using Broadcast = std::function<void(const Message&)>;

  Round(int nodes, int world_size, const Settings& settings, Broadcast broadcast);

  /// Throws ProtocolError.
  void hear(int node, const Message& message, std::int64_t clock_offset_ns);
  void lose(int node, std::string report, int exit_code);
  /// Has every rank signalled, so that those with checkpoints save. `why` may be empty.
  void stop(int signal, std::string why, bool must_end);

  void prepare(Poller& poller) const { poller.wake_at(abort_at_); }
  void advance();

  /// Nothing has gone wrong, and no node is through.
  [[nodiscard]] bool is_in_full_swing() const;
  /// Ask after advance().
  [[nodiscard]] bool is_over() const;
  [[nodiscard]] AttemptRecord record() const;

 private:
  struct Node {
    std::vector<RankOutcome> ranks;  // a snapshot, and in the end the outcome
    bool is_through = false;
    bool is_lost = false;
    bool owes_snapshot = false;
    bool owes_pong = false;
  };
  /// A node's finding that its ranks wait in vain; only all nodes together know for whom.
  struct Survey {
    bool is_fatal = false;
    std::string seconds;
    std::string timeout;
    std::vector<int> leavers;
  };

  void begin_survey(const Message& stall);
  void conclude_survey(const Survey& survey);
  void ping_failed_nodes();
  void abort_within(Seconds delay);
  [[nodiscard]] std::vector<RankOutcome> all_ranks() const;

  std::vector<Node> nodes_;
  Broadcast broadcast_;
  Seconds grace_period_;
  Seconds hang_warning_;
  AttemptRecord record_;
  std::optional<Survey> survey_;
  Instant quiet_until_;  // every node warns of the same stall
  Instant abort_at_ = kNever;
  bool has_aborted_ = false;
  bool has_pinged_ = false;
};

}  // namespace xlaunch
