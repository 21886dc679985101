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
class AttemptTracker {
 public:
  /// Sends a message to every node of the attempt.
  using Broadcast = std::function<void(const Message&)>;

  AttemptTracker(int nodes, int world_size, const Settings& settings, Broadcast broadcast);

  /// Throws ProtocolError.
  void on_message(int node, const Message& message, std::int64_t clock_offset_ns);
  void on_node_lost(int node, std::string report, int exit_code);
  /// Tells every node to signal its ranks, so that those with checkpoints save. `why` may be empty.
  void stop(int signal, std::string why, bool must_end);

  void prepare(Poller& poller) const { poller.wake_at(abort_at_); }
  void advance();

  /// Nothing has gone wrong, and no node has ended.
  [[nodiscard]] bool is_healthy() const;
  /// Ask after advance().
  [[nodiscard]] bool is_over() const;
  [[nodiscard]] AttemptFindings record() const;

 private:
  struct Node {
    std::vector<RankOutcome> ranks;  // a snapshot, and in the end the outcome
    bool has_ended = false;
    bool is_lost = false;
    bool is_compiling = false;
    bool is_snapshot_due = false;
    bool is_sample_due = false;
    bool is_pong_due = false;
  };
  /// A node has reported a stall. Finding the rank to blame takes snapshots from all nodes.
  struct StallQuery {
    bool is_fatal = false;
    std::string seconds;
    std::string timeout;
    std::vector<int> early_exits;
  };

  void query_stall(const Message& stall);
  void report_stall(const StallQuery& query);
  void request_sample();
  void report_sample();
  void ping_failed_nodes();
  void abort_within(Seconds delay);
  [[nodiscard]] std::vector<RankOutcome> all_ranks() const;

  std::vector<Node> nodes_;
  Broadcast broadcast_;
  Seconds grace_period_;
  Seconds hang_warning_;
  AttemptFindings record_;
  std::optional<StallQuery> query_;
  Instant quiet_until_;  // every node warns of the same stall
  Instant abort_at_ = kNever;
  bool is_compiling_ = false;  // as the nodes were last told
  bool has_aborted_ = false;
  bool is_sampling_ = false;
  bool has_pinged_ = false;
};

}  // namespace xlaunch
