#include "apps/launch/supervise/straggler.h"

#include <algorithm>
#include <cmath>

#include "lib/base/text.h"

namespace xlaunch {
namespace {

constexpr Seconds kShortestStretch{1};
constexpr Seconds kShortestRun{10};
constexpr int kFewestStretches = 5;
// In a slow stretch, every other rank waits this share of the time more, and this many times more.
constexpr double kLeastExtraShare = 0.1;
constexpr double kLeastRatio = 3;
constexpr double kLeastShareOfStretches = 0.8;

}  // namespace

void StragglerWatch::look(const std::vector<RankOutcome>& ranks, Instant now) {
  if (ranks.size() < 2 || (stretch_began_ && now - *stretch_began_ < kShortestStretch)) return;
  tallies_.resize(ranks.size());
  // A stretch holds an update of every rank, and start-up is in none.
  for (std::size_t index = 0; index < ranks.size(); ++index) {
    if (ranks[index].has_ended || ranks[index].status.step == tallies_[index].step) return;
  }
  if (stretch_began_) judge_stretch(ranks, now - *stretch_began_);
  stretch_began_ = now;
  for (std::size_t index = 0; index < ranks.size(); ++index) {
    tallies_[index].rank = ranks[index].rank;
    tallies_[index].step = ranks[index].status.step;
    tallies_[index].waited_ns = ranks[index].status.waited_ns;
  }
}

void StragglerWatch::judge_stretch(const std::vector<RankOutcome>& ranks, Seconds length) {
  std::vector<std::pair<Seconds, std::size_t>> waits;
  for (std::size_t index = 0; index < ranks.size(); ++index) {
    Tally& tally = tallies_[index];
    const Seconds waited =
        std::chrono::nanoseconds(ranks[index].status.waited_ns - tally.waited_ns);
    tally.waited += waited;
    waits.emplace_back(waited, index);
  }
  std::ranges::sort(waits);
  const Seconds least = waits[0].first;
  const Seconds next = waits[1].first;
  if (next - least >= kLeastExtraShare * length && next >= kLeastRatio * least) {
    ++tallies_[waits[0].second].slow_stretches;
  }
  ++stretches_;
  watched_ += length;
}

std::optional<Straggler> StragglerWatch::verdict() const {
  if (watched_ < kShortestRun || stretches_ < kFewestStretches) return std::nullopt;
  const Tally& slow = *std::ranges::max_element(tallies_, {}, &Tally::slow_stretches);
  if (slow.slow_stretches < kLeastShareOfStretches * stretches_) return std::nullopt;
  Seconds others = -slow.waited;
  for (const Tally& tally : tallies_) others += tally.waited;
  return Straggler{.rank = slow.rank,
                   .own_share = slow.waited / watched_,
                   .others_share = others / watched_ / static_cast<double>(tallies_.size() - 1)};
}

std::string describe_straggler(const Straggler& straggler, std::string_view host) {
  return concat("rank ", straggler.rank, " (", host,
                ") was always the slow one: the others waited for ",
                std::lround(100 * straggler.others_share), "% of the run, and it for ",
                std::lround(100 * straggler.own_share), "%.");
}

}  // namespace xlaunch
