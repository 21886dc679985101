#include "apps/launch/supervise/hang.h"

#include <algorithm>
#include <limits>
#include <utility>

namespace xlaunch {
namespace {

// Sends and receives make the ranks' counts differ, so a count alone is no proof.
constexpr Seconds kEarlyExitDelay{1};
constexpr std::int64_t kAnyNumber = std::numeric_limits<std::int64_t>::max();

bool waits_for_all(const RankOutcome& rank) {
  const std::string& name = rank.status.waiting_in;
  return !name.empty() && name != "send" && name != "receive" && !rank.status.is_device_wait &&
         !has_own_error(rank.status);
}

std::vector<int> finished_short_of(const std::vector<RankOutcome>& ranks, std::int64_t number) {
  std::vector<int> early_exits;
  for (const RankOutcome& rank : ranks) {
    if (rank.has_finished() && rank.status.collectives_entered < number)
      early_exits.push_back(rank.rank);
  }
  return early_exits;
}

}  // namespace

HangDetector::Finding HangDetector::update(const std::vector<RankOutcome>& ranks, Seconds elapsed) {
  waits_.resize(ranks.size());
  Seconds longest{0};
  Seconds shortest = Seconds::max();
  for (std::size_t index = 0; index < ranks.size(); ++index) {
    if (ranks[index].has_ended) continue;
    const RankStatus& status = ranks[index].status;
    Wait& wait = waits_[index];
    if (status.waiting_in.empty()) {
      wait = {};
    } else if (wait.number == status.collectives_entered && wait.began_ns == status.wait_began_ns) {
      wait.length += elapsed;
    } else {
      wait = {.number = status.collectives_entered, .began_ns = status.wait_began_ns};
    }
    longest = std::max(longest, wait.length);
    shortest = std::min(shortest, wait.length);
  }
  const bool is_settled = shortest >= kEarlyExitDelay || longest >= timeout_;
  if (is_settled && !exited_before_wait(ranks).empty()) return Finding::kEarlyExit;
  if (longest >= timeout_) return Finding::kHung;
  const bool had_warned = std::exchange(has_warned_, longest >= warning_);
  return has_warned_ && !had_warned ? Finding::kSlow : Finding::kNothing;
}

std::vector<int> exited_before_wait(const std::vector<RankOutcome>& ranks) {
  std::int64_t lowest = kAnyNumber;
  for (const RankOutcome& rank : ranks) {
    if (rank.has_ended) continue;
    if (!waits_for_all(rank)) return {};
    lowest = std::min(lowest, rank.status.collectives_entered);
  }
  return lowest == kAnyNumber ? std::vector<int>() : finished_short_of(ranks, lowest);
}

std::vector<int> exited_before_failure(const std::vector<RankOutcome>& ranks, bool whatever_count) {
  std::int64_t broken = -1;
  for (const RankOutcome& rank : ranks) {
    if (has_own_error(rank.status) || rank.has_saved()) return {};
    if (rank.has_failed() && !rank.blames_peer()) return {};
    if (rank.status.failure) broken = std::max(broken, rank.status.collectives_entered);
  }
  return finished_short_of(ranks, whatever_count && broken >= 0 ? kAnyNumber : broken);
}

}  // namespace xlaunch
