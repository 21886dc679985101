#include "apps/launch/nodes/attempt_tracker.h"

#include <algorithm>
#include <csignal>

#include "apps/common/process/signals.h"
#include "apps/launch/nodes/rank_codec.h"
#include "apps/launch/supervise/hang_report.h"
#include "lib/base/text.h"

namespace xlaunch {

Round::Round(int nodes, int world_size, const Settings& settings, Broadcast broadcast)
    : nodes_(nodes),
      broadcast_(std::move(broadcast)),
      grace_period_(settings.number("recovery.grace_period")),
      hang_warning_(settings.number("recovery.hang_warning")),
      record_{.world_size = static_cast<std::size_t>(world_size)} {}

void Round::hear(int node, const Message& message, std::int64_t clock_offset_ns) {
  Node& sender = nodes_.at(node);
  if (message.is("pong")) {
    sender.owes_pong = false;
    return;
  }
  if (sender.is_through) return;
  if (message.is("failed")) {
    abort_within(message.has("knows_cause") ? Seconds(0) : kLongestWaitForCause);
  } else if (message.is("saving")) {
    if (has_aborted_ || message.has("too_late")) record_.was_asked_too_late = true;
    broadcast_(Message("saving").flag("certain", message.has("certain")));
  } else if (message.is("stalled")) {
    begin_survey(message);
  } else {
    sender.ranks = decode_ranks(message.text("ranks"), clock_offset_ns);
    sender.owes_snapshot = false;
    sender.is_through = message.is("ended");
    if (std::ranges::any_of(sender.ranks, &RankOutcome::has_saved)) abort_within(grace_period_);
  }
}

void Round::lose(int node, std::string report, int exit_code) {
  Node& lost = nodes_.at(node);
  if (lost.is_through && first_cause(lost.ranks) == nullptr) return;
  if (!lost.is_through) lost = {.is_through = true};
  lost.is_lost = true;
  lost.owes_pong = false;
  record_.events.push_back(std::move(report));
  if (!record_.loss_code) record_.loss_code = exit_code;
  survey_.reset();  // this is why they waited
  abort_within(Seconds(0));
}

void Round::stop(int signal, std::string why, bool must_end) {
  // A scheduler signals every node, and naming one of them is enough.
  const bool is_news = !record_.stop_signal || (must_end && !record_.must_end);
  if (is_news && !why.empty()) record_.events.push_back(std::move(why));
  record_.must_end = record_.must_end || must_end;
  if (record_.stop_signal) return;
  record_.stop_signal = signal;
  broadcast_(Message("stop").set("signal", signal_for_ranks(signal)));
}

void Round::advance() {
  if (survey_ && std::ranges::none_of(nodes_, &Node::owes_snapshot)) {
    conclude_survey(*survey_);
    survey_.reset();
  }
  if (!has_pinged_ && std::ranges::all_of(nodes_, &Node::is_through)) ping_failed_nodes();
  if (Clock::now() < abort_at_) return;
  abort_at_ = kNever;
  has_aborted_ = true;
  broadcast_(Message(record_.has_hung ? "abort_hang" : "abort"));
}

void Round::begin_survey(const Message& stall) {
  Survey survey{stall.has("fatal"), stall.text("seconds"), stall.text("timeout")};
  for (const std::string& rank : unpack(stall.text("leavers"))) {
    survey.leavers.push_back(static_cast<int>(parse_integer(rank).value_or(-1)));
  }
  if (has_aborted_ || record_.has_hung || record_.loss_code) return;
  if (!survey.is_fatal && (survey_ || Clock::now() < quiet_until_)) return;
  if (!survey_) {
    for (Node& node : nodes_) node.owes_snapshot = !node.is_through;
    broadcast_(Message("survey"));
  }
  survey_ = std::move(survey);
}

void Round::conclude_survey(const Survey& survey) {
  const std::vector<RankOutcome> ranks = all_ranks();
  if (!survey.is_fatal) {
    quiet_until_ = from_now(hang_warning_);
    broadcast_(Message("say").set("text", warn_of_hang(ranks, survey.seconds, survey.timeout)));
    return;
  }
  record_.has_hung = true;
  record_.events.push_back(survey.leavers.empty() ? announce_hang(ranks, survey.timeout)
                                                  : describe_early_exit(ranks, survey.leavers));
  abort_within(Seconds(0));
}

// A dying machine may report the death of its ranks just before its own, and word of its own can
// take until --node-timeout. So a failure counts as one only if its node outlives the attempt.
void Round::ping_failed_nodes() {
  has_pinged_ = true;
  for (Node& node : nodes_) node.owes_pong = !node.is_lost && first_cause(node.ranks) != nullptr;
  if (std::ranges::any_of(nodes_, &Node::owes_pong)) broadcast_(Message("ping"));
}

void Round::abort_within(Seconds delay) {
  if (!has_aborted_) abort_at_ = std::min(abort_at_, from_now(delay));
}

bool Round::is_in_full_swing() const {
  return !has_aborted_ && abort_at_ == kNever && !record_.stop_signal &&
         std::ranges::none_of(nodes_, &Node::is_through);
}

bool Round::is_over() const {
  return has_pinged_ && std::ranges::none_of(nodes_, &Node::owes_pong);
}

std::vector<RankOutcome> Round::all_ranks() const {
  std::vector<RankOutcome> ranks;
  for (const Node& node : nodes_) ranks.insert(ranks.end(), node.ranks.begin(), node.ranks.end());
  return ranks;
}

AttemptRecord Round::record() const {
  AttemptRecord record = record_;
  record.ranks = all_ranks();
  return record;
}

}  // namespace xlaunch
