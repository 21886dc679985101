#include "runtime/profile/timeline.h"

#include <algorithm>

#include "lib/base/text.h"

namespace xlaunch::detail {
namespace {

class TimelineBuilder {
 public:
  explicit TimelineBuilder(const std::vector<PhaseMark>& marks)
      : next_(marks.begin()), end_(marks.end()) {}

  void add(const UpdateSpan& update) {
    for (; next_ != end_ && next_->time < update.begin; ++next_) apply(*next_);
    now_ = update.begin;
    const std::size_t whole = begin_slice(concat("update ", update.number), "step");
    begin_slices();
    for (; next_ != end_ && next_->time <= update.end; ++next_) {
      advance_to(next_->time);
      end_slices(apply(*next_));
      begin_slices();
    }
    advance_to(update.end);
    end_slices(0);
    timeline.slices[whole].end = now_;
  }

  Timeline timeline;

 private:
  /// Returns how many of the outer phases stay as they were.
  std::size_t apply(const PhaseMark& mark) {
    if (mark.is_entry) {
      phases_.push_back(mark.phase);
      return phases_.size() - 1;
    }
    const auto innermost = std::ranges::find(phases_.rbegin(), phases_.rend(), mark.phase);
    if (innermost == phases_.rend()) return phases_.size();
    const auto after = phases_.erase(std::prev(innermost.base()));
    return after - phases_.begin();
  }

  void advance_to(std::int64_t time) {
    double& total = phases_.empty() ? timeline.times.back()
                                    : timeline.times.at(static_cast<std::size_t>(phases_.back()));
    total += static_cast<double>(time - now_);
    now_ = time;
  }

  std::size_t begin_slice(std::string name, std::string_view category) {
    timeline.slices.push_back({std::move(name), category, "phases", now_, now_});
    return timeline.slices.size() - 1;
  }

  void begin_slices() {
    while (open_.size() < phases_.size()) {
      const auto phase = static_cast<std::size_t>(phases_[open_.size()]);
      open_.push_back(begin_slice(std::string(kPhaseNames.at(phase)), "phase"));
    }
  }

  void end_slices(std::size_t kept) {
    for (; open_.size() > kept; open_.pop_back()) timeline.slices[open_.back()].end = now_;
  }

  std::vector<PhaseMark>::const_iterator next_;
  std::vector<PhaseMark>::const_iterator end_;
  std::vector<Phase> phases_;      // the outermost first
  std::vector<std::size_t> open_;  // their slices
  std::int64_t now_ = 0;
};

}  // namespace

Timeline Timeline::of(const std::vector<UpdateSpan>& updates, const std::vector<PhaseMark>& marks) {
  TimelineBuilder builder(marks);
  for (const UpdateSpan& update : updates) builder.add(update);
  return std::move(builder.timeline);
}

}  // namespace xlaunch::detail
