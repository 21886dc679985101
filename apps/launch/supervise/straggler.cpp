#include "apps/launch/supervise/straggler.h"

#include <algorithm>
#include <cmath>

#include "lib/base/text.h"

namespace xlaunch {
namespace {

constexpr Seconds kShortestWindow{1};
constexpr Seconds kShortestRun{10};
constexpr int kFewestWindows = 5;
// In a slow window, every other rank waits longer by this share of the time, and by this ratio.
constexpr double kLeastExtraShare = 0.1;
constexpr double kLeastRatio = 3;
constexpr double kLeastShareOfWindows = 0.8;

}  // namespace

void StragglerDetector::update(const std::vector<RankOutcome>& ranks, Instant now) {
  if (ranks.size() < 2 || (window_began_ && now - *window_began_ < kShortestWindow)) return;
  stats_.resize(ranks.size());
  // A window needs an update from every rank, which excludes start-up.
  for (std::size_t index = 0; index < ranks.size(); ++index) {
    if (ranks[index].has_ended || ranks[index].status.step == stats_[index].step) return;
  }
  if (window_began_) evaluate_window(ranks, now - *window_began_);
  window_began_ = now;
  for (std::size_t index = 0; index < ranks.size(); ++index) {
    stats_[index].rank = ranks[index].rank;
    stats_[index].step = ranks[index].status.step;
    stats_[index].waited_ns = ranks[index].status.waited_ns;
  }
}

void StragglerDetector::evaluate_window(const std::vector<RankOutcome>& ranks, Seconds length) {
  std::vector<std::pair<Seconds, std::size_t>> waits;
  for (std::size_t index = 0; index < ranks.size(); ++index) {
    RankStats& stats = stats_[index];
    const Seconds waited =
        std::chrono::nanoseconds(ranks[index].status.waited_ns - stats.waited_ns);
    stats.waited += waited;
    waits.emplace_back(waited, index);
  }
  std::ranges::sort(waits);
  const Seconds least = waits[0].first;
  const Seconds next = waits[1].first;
  if (next - least >= kLeastExtraShare * length && next >= kLeastRatio * least) {
    ++stats_[waits[0].second].slow_windows;
  }
  ++windows_;
  watched_ += length;
}

std::optional<Straggler> StragglerDetector::result() const {
  if (watched_ < kShortestRun || windows_ < kFewestWindows) return std::nullopt;
  const RankStats& slow = *std::ranges::max_element(stats_, {}, &RankStats::slow_windows);
  if (slow.slow_windows < kLeastShareOfWindows * windows_) return std::nullopt;
  Seconds others = -slow.waited;
  for (const RankStats& stats : stats_) others += stats.waited;
  return Straggler{.rank = slow.rank,
                   .own_share = slow.waited / watched_,
                   .others_share = others / watched_ / static_cast<double>(stats_.size() - 1)};
}

std::string describe_straggler(const Straggler& straggler, std::string_view host) {
  return concat("rank ", straggler.rank, " (", host,
                ") was always the slow one: the others waited for ",
                std::lround(100 * straggler.others_share), "% of the run, and it for ",
                std::lround(100 * straggler.own_share), "%.");
}

}  // namespace xlaunch
