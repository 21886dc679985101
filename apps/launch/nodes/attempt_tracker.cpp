#include "apps/launch/nodes/attempt_tracker.h"

#include <algorithm>
#include <csignal>

#include "apps/launch/nodes/rank_codec.h"
#include "apps/launch/supervise/hang_report.h"
#include "lib/base/signals.h"
#include "lib/base/text.h"

namespace xlaunch {

AttemptTracker::AttemptTracker(int nodes, int world_size, const Settings& settings,
                               Broadcast broadcast)
    : nodes_(nodes),
      broadcast_(std::move(broadcast)),
      grace_period_(settings.number("recovery.grace_period")),
      hang_warning_(settings.number("recovery.hang_warning")),
      record_{.world_size = static_cast<std::size_t>(world_size)} {}

void AttemptTracker::on_message(int node, const Message& message, std::int64_t clock_offset_ns) {
  Node& sender = nodes_.at(node);
  if (message.is("pong")) {
    sender.is_pong_due = false;
    return;
  }
  if (sender.has_ended) return;
  if (message.is("failed")) {
    abort_within(message.has("knows_cause") ? Seconds(0) : kLongestWaitForCause);
  } else if (message.is("saving")) {
    if (has_aborted_ || message.has("too_late")) record_.was_asked_too_late = true;
    broadcast_(Message("saving").flag("certain", message.has("certain")));
  } else if (message.is("compiling")) {
    sender.is_compiling = message.has("now");
  } else if (message.is("stalled")) {
    query_stall(message);
  } else if (message.is("sampled")) {
    if (message.has("last") != record_.has_hung) return;  // a warning's, which came too late
    sender.ranks = decode_ranks(message.text("ranks"), clock_offset_ns);
    sender.is_sample_due = false;
  } else {
    sender.ranks = decode_ranks(message.text("ranks"), clock_offset_ns);
    sender.is_snapshot_due = sender.is_sample_due = false;
    sender.has_ended = message.is("ended");
    if (std::ranges::any_of(sender.ranks, &RankOutcome::has_saved)) abort_within(grace_period_);
  }
}

void AttemptTracker::on_node_lost(int node, std::string report, int exit_code) {
  Node& lost = nodes_.at(node);
  if (lost.has_ended && first_cause(lost.ranks) == nullptr) return;
  if (!lost.has_ended) lost = {.has_ended = true};
  lost.is_lost = true;
  lost.is_pong_due = false;
  record_.events.push_back(std::move(report));
  if (!record_.lost_node_code) record_.lost_node_code = exit_code;
  query_.reset();  // the lost node explains the stall
  abort_within(Seconds(0));
}

void AttemptTracker::stop(int signal, std::string why, bool must_end) {
  // A scheduler signals every node, and naming one of them is enough.
  const bool is_new = !record_.stop_signal || (must_end && !record_.must_end);
  if (is_new && !why.empty()) record_.events.push_back(std::move(why));
  record_.must_end = record_.must_end || must_end;
  if (record_.stop_signal) return;
  record_.stop_signal = signal;
  broadcast_(Message("stop").set("signal", signal_for_ranks(signal)));
}

void AttemptTracker::advance() {
  const bool is_compiling = std::ranges::any_of(
      nodes_, [](const Node& node) { return node.is_compiling && !node.has_ended; });
  if (std::exchange(is_compiling_, is_compiling) != is_compiling)
    broadcast_(Message("compiling").flag("now", is_compiling));
  if (query_ && std::ranges::none_of(nodes_, &Node::is_snapshot_due)) {
    report_stall(*query_);
    query_.reset();
  }
  if (is_sampling_ && std::ranges::none_of(nodes_, &Node::is_sample_due)) report_sample();
  if (!has_pinged_ && std::ranges::all_of(nodes_, &Node::has_ended)) ping_failed_nodes();
  if (Clock::now() < abort_at_) return;
  abort_at_ = kNever;
  has_aborted_ = true;
  broadcast_(Message(record_.has_hung ? "abort_hang" : "abort"));
}

void AttemptTracker::query_stall(const Message& stall) {
  StallQuery query{stall.has("fatal"), stall.text("seconds"), stall.text("timeout")};
  for (const std::string& rank : unpack(stall.text("leavers"))) {
    query.early_exits.push_back(static_cast<int>(parse_integer(rank).value_or(-1)));
  }
  if (has_aborted_ || record_.has_hung || record_.lost_node_code) return;
  if (!query.is_fatal && (query_ || Clock::now() < quiet_until_)) return;
  if (!query_) {
    is_sampling_ = false;
    for (Node& node : nodes_) node.is_snapshot_due = !node.has_ended;
    broadcast_(Message("survey"));
  }
  query_ = std::move(query);
}

void AttemptTracker::report_stall(const StallQuery& query) {
  const std::vector<RankOutcome> ranks = all_ranks();
  if (!query.is_fatal) {
    quiet_until_ = from_now(hang_warning_);
    broadcast_(Message("say").set("text", warn_of_hang(ranks, query.seconds, query.timeout)));
    request_sample();
    return;
  }
  record_.has_hung = true;
  record_.events.push_back(query.early_exits.empty()
                               ? announce_hang(ranks, query.timeout)
                               : describe_early_exit(ranks, query.early_exits));
  if (query.early_exits.empty()) request_sample();
  abort_within(is_sampling_ ? kLongestWaitForSample : Seconds(0));
}

void AttemptTracker::request_sample() {
  is_sampling_ = true;
  for (Node& node : nodes_) node.is_sample_due = !node.has_ended;
  broadcast_(Message("sample").flag("last", record_.has_hung));
}

void AttemptTracker::report_sample() {
  is_sampling_ = false;
  if (record_.has_hung) {
    abort_within(Seconds(0));  // the stacks come with the outcomes
  } else if (!has_aborted_ && !record_.stop_signal) {
    broadcast_(Message("say").set("text", describe_stacks(all_ranks())));
  }
}

// A dying machine may report its ranks' deaths just before its own, which can take until
// --node-timeout to notice. So a rank's failure counts only if its node still answers.
void AttemptTracker::ping_failed_nodes() {
  has_pinged_ = true;
  for (Node& node : nodes_) node.is_pong_due = !node.is_lost && first_cause(node.ranks) != nullptr;
  if (std::ranges::any_of(nodes_, &Node::is_pong_due)) broadcast_(Message("ping"));
}

void AttemptTracker::abort_within(Seconds delay) {
  if (!has_aborted_) abort_at_ = std::min(abort_at_, from_now(delay));
}

bool AttemptTracker::is_healthy() const {
  return !has_aborted_ && abort_at_ == kNever && !record_.stop_signal &&
         std::ranges::none_of(nodes_, &Node::has_ended);
}

bool AttemptTracker::is_over() const {
  return has_pinged_ && std::ranges::none_of(nodes_, &Node::is_pong_due);
}

std::vector<RankOutcome> AttemptTracker::all_ranks() const {
  std::vector<RankOutcome> ranks;
  for (const Node& node : nodes_) ranks.insert(ranks.end(), node.ranks.begin(), node.ranks.end());
  return ranks;
}

AttemptFindings AttemptTracker::record() const {
  AttemptFindings record = record_;
  record.ranks = all_ranks();
  return record;
}

}  // namespace xlaunch
