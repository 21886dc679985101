// A seeded model of nodes that pause, lose messages one way and die. It feeds the coordinator's own
// AttemptTracker, and checks the result against what really became of the modelled ranks.
#include <doctest/doctest.h>

#include <algorithm>
#include <csignal>
#include <deque>
#include <random>
#include <utility>

#include "apps/launch/nodes/attempt_tracker.h"
#include "apps/launch/nodes/rank_codec.h"
#include "lib/base/environment.h"
#include "lib/base/text.h"

namespace xlaunch::model {
namespace {

constexpr int kNodeTimeout = 8;  // in ticks
constexpr int kLastTick = 500;

struct Rank {
  int ticks_left = 0;
  int code = 0;
  int code_if_signalled = 0;
  bool was_signalled = false;

  [[nodiscard]] bool has_ended() const { return ticks_left <= 0; }
  void signal() {
    if (has_ended() || std::exchange(was_signalled, true)) return;
    code = code_if_signalled;
    ticks_left = std::min(ticks_left, 3);
  }
};

/// One direction of a connection.
struct Wire {
  std::deque<Message> queued;
  bool is_cut = false;
  int silence = 0;

  void send(const Message& message) {
    if (!is_cut) queued.push_back(message);
  }
  std::deque<Message> take() {
    silence = queued.empty() ? silence + 1 : 0;
    return std::exchange(queued, {});
  }
};

struct Node {
  std::vector<Rank> ranks;
  int first_rank = 0;
  Wire up;
  Wire down;
  int paused_until = 0;
  bool is_dead = false;
  bool has_given_up = false;
  bool has_told_failure = false;
  bool has_told_end = false;
  bool is_dismissed = false;

  void signal_ranks() {
    for (Rank& rank : ranks) rank.signal();
  }
};

class Cluster {
 public:
  explicit Cluster(unsigned seed) : dice_(seed), nodes_(2 + below(3)) {
    for (Node& node : nodes_) {
      node.first_rank = world_size_;
      node.ranks.resize(1 + below(3));
      for (Rank& rank : node.ranks) {
        rank = {.ticks_left = 1 + below(30),
                .code = below(30) > 0 ? 0 : pick({7, 75, 137}),
                .code_if_signalled = pick({0, 75, 143, 143})};
        ++world_size_;
      }
    }
  }

  /// None if the attempt never ends.
  std::optional<AttemptResult> run() {
    AttemptTracker tracker(static_cast<int>(nodes_.size()), world_size_, Settings(),
                           [&](const Message& order) {
                             for (Node& node : nodes_) node.down.send(order);
                           });
    for (tick_ = 0; tick_ < kLastTick; ++tick_) {
      if (below(20) == 0 && tick_ < 40) disturb();
      for (Node& node : nodes_) step(node);
      if (tick_ < nodes_.front().paused_until) continue;
      for (int number = 0; number < std::ssize(nodes_); ++number) listen(number, tracker);
      tracker.advance();
      if (tracker.is_over()) return evaluate_attempt(tracker.record(), below(2) == 0);
    }
    return std::nullopt;
  }

  [[nodiscard]] bool was_disturbed() const { return was_disturbed_; }
  [[nodiscard]] bool has_every_rank_finished() const {
    return std::ranges::all_of(nodes_, [](const Node& node) {
      return std::ranges::all_of(node.ranks, [](const Rank& rank) {
        return rank.has_ended() && rank.code == 0 && !rank.was_signalled;
      });
    });
  }

 private:
  int below(std::size_t end) { return static_cast<int>(dice_() % end); }
  int pick(const std::vector<int>& values) { return values[below(values.size())]; }

  void disturb() {
    was_disturbed_ = true;
    Node& node = nodes_[below(nodes_.size())];
    const int fault = below(6);
    if (fault == 0) {
      node.up.send(Message("leaving"));
      node.signal_ranks();
    } else if (fault <= 2 || &node == &nodes_.front()) {  // node 0 needs no wire to itself
      node.paused_until = tick_ + below(std::size_t{3} * kNodeTimeout);
    } else if (fault == 3) {
      node.is_dead = true;
      node.signal_ranks();
    } else {
      (fault == 4 ? node.up : node.down).is_cut = true;
    }
  }

  void step(Node& node) {
    for (Rank& rank : node.ranks) --rank.ticks_left;
    if (node.is_dead || tick_ < node.paused_until) return;
    for (const Message& order : node.down.take()) {
      if (order.is("ping")) node.up.send(Message("pong"));
      if (order.is("stop") || order.is("abort")) node.signal_ranks();
    }
    if (node.down.silence > kNodeTimeout && !std::exchange(node.has_given_up, true)) {
      if (below(2) == 0) node.up.send(Message("quit"));  // the result must not depend on it
      node.signal_ranks();
    }
    report(node);
    node.is_dead = node.has_given_up && node.has_told_end;
  }

  void report(Node& node) const {
    node.up.send(Message("beat"));
    const bool has_failure = std::ranges::any_of(node.ranks, [](const Rank& rank) {
      return rank.has_ended() && rank.code != 0 && rank.code != 75;
    });
    if ((has_failure || node.has_given_up) && !std::exchange(node.has_told_failure, true)) {
      node.signal_ranks();
      node.up.send(Message("failed").set("knows_cause", ""));
    }
    if (!std::ranges::all_of(node.ranks, &Rank::has_ended) || node.has_told_end) return;
    node.has_told_end = true;
    std::vector<RankOutcome> outcomes;
    outcomes.reserve(node.ranks.size());
    for (const Rank& rank : node.ranks) {
      outcomes.push_back({.rank = node.first_rank + static_cast<int>(outcomes.size()),
                          .has_ended = true,
                          .exit_code = rank.code,
                          .signal = std::max(0, rank.code - 128),
                          .was_stopped = rank.was_signalled,
                          .end_unix_time_ns = kLastTick + tick_ + rank.ticks_left});
    }
    node.up.send(Message("ended").set("ranks", encode_ranks(outcomes)));
  }

  void listen(int number, AttemptTracker& tracker) {
    Node& node = nodes_[number];
    if (node.is_dismissed) return;
    node.down.send(Message("beat"));
    for (const Message& message : node.up.take()) {
      node.is_dismissed = node.is_dismissed || message.is("quit");
      if (node.is_dismissed || message.is("beat")) continue;
      if (message.is("leaving")) {
        tracker.stop(SIGTERM, "a node got SIGTERM.", number == 0);
      } else {
        tracker.on_message(number, message, 0);
      }
    }
    node.is_dismissed = node.is_dismissed || node.up.silence > kNodeTimeout;
    if (node.is_dismissed) tracker.on_node_lost(number, "a node was lost.", 1);
  }

  std::mt19937 dice_;
  std::vector<Node> nodes_;
  int world_size_ = 0;
  int tick_ = 0;
  bool was_disturbed_ = false;
};

TEST_CASE("whatever befalls the nodes, 0 means that every rank finished") {
  const std::string count = lookup(current_environment(), "TEST_MODEL_SEEDS").value_or("500");
  const std::int64_t seeds = parse_integer(count).value_or(0);
  int survived = 0;
  int failed = 0;
  for (unsigned seed = 0; std::cmp_less(seed, seeds); ++seed) {
    CAPTURE(seed);
    Cluster cluster(seed);
    const std::optional<AttemptResult> ending = cluster.run();
    REQUIRE(ending);
    const AttemptResult result = ending.value_or(AttemptResult());
    if (result.exit_code == 0) {
      REQUIRE(cluster.has_every_rank_finished());
      REQUIRE(result.next == AttemptResult::Next::kEnd);
      survived += cluster.was_disturbed() ? 1 : 0;
    } else {
      REQUIRE((cluster.was_disturbed() || !cluster.has_every_rank_finished()));
      REQUIRE_FALSE((result.report + result.exit_message).empty());
      ++failed;
    }
  }
  CHECK(survived > seeds / 20);
  CHECK(failed > seeds / 20);
}

}  // namespace
}  // namespace xlaunch::model
