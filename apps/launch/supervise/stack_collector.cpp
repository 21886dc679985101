#include "apps/launch/supervise/stack_collector.h"

#include <algorithm>

#include "apps/launch/supervise/hang_report.h"

namespace xlaunch {
namespace {

constexpr Seconds kSampleInterval{0.02};
constexpr Seconds kLongestNamingAfterStop{1};

}  // namespace

void StackCollector::prepare(Poller& poller) const {
  if (sample_deadline_ != kNever) poller.wake_at(from_now(kSampleInterval));
  if (symbolizer_) symbolizer_->prepare(poller);
  if (is_sample_ready_) poller.wake_at(Clock::now());
}

void StackCollector::note_exit(const ChildExit& exit) {
  if (symbolizer_) symbolizer_->note_exit(exit);
}

void StackCollector::advance() {
  const auto has_answered = [](Worker& worker) {
    return worker.outcome().has_ended || worker.stacks().is_answered();
  };
  if (sample_deadline_ != kNever &&
      (Clock::now() >= sample_deadline_ || std::ranges::all_of(workers_, has_answered)))
    end_sample();
  if (symbolizer_ && symbolizer_->is_done()) end_naming();
}

void StackCollector::begin_sample(bool is_last) {
  if (is_last_ || is_finishing_) return;
  drop_warning();
  is_last_ = is_last;
  sampled_.clear();
  for (Worker& worker : workers_) {
    RankOutcome& rank = sampled_.emplace_back(worker.snapshot());
    rank.was_late = !only_waits(rank);
    const bool may_ask = !rank.has_ended && worker.debugger() == nullptr;
    // A late rank may itself be waiting, as for its loader's workers.
    worker.stacks().request_sample(may_ask ? rank.status : RankStatus(), rank.pid,
                                   {.is_for_all_threads = rank.was_late, .may_interrupt = is_last});
  }
  sample_deadline_ = from_now(kLongestWaitForSample);
}

void StackCollector::end_sample() {
  sample_deadline_ = kNever;
  is_sample_ready_ = is_last_;
  if (is_last_) return;
  std::vector<std::string> raw;
  for (Worker& worker : workers_) raw.push_back(worker.stacks().sample());
  symbolizer_.emplace(std::move(raw));
}

void StackCollector::end_naming() {
  std::vector<std::string> texts =
      symbolizer_ ? symbolizer_->results() : std::vector<std::string>();
  symbolizer_.reset();
  auto worker = workers_.begin();
  for (std::size_t index = 0; index < texts.size(); ++index, ++worker) {
    std::string& text = texts[index];
    if (is_finishing_ && !is_last_) {
      worker->set_stack(std::move(text), false);
      continue;
    }
    if (const std::string gap = worker->stacks().explain_gap(); !gap.empty())
      text.insert(0, text.empty() ? gap : gap + '\n');
    if (is_last_) worker->set_stack(text, sampled_[index].was_late);
    sampled_[index].stack = std::move(text);
  }
  is_sample_ready_ = !is_finishing_;
}

std::optional<std::vector<RankOutcome>> StackCollector::take_sample() {
  if (!std::exchange(is_sample_ready_, false)) return std::nullopt;
  return sampled_;
}

void StackCollector::drop_warning() {
  if (is_last_ || is_finishing_) return;
  sample_deadline_ = kNever;
  symbolizer_.reset();
  is_sample_ready_ = false;
}

void StackCollector::finish() {
  is_finishing_ = true;
  sample_deadline_ = kNever;
  is_sample_ready_ = false;
  std::vector<std::string> raw;
  for (Worker& worker : workers_) {
    const RankOutcome& rank = worker.outcome();
    if (is_last_) {
      raw.push_back(worker.stacks().sample());
    } else {
      const bool may_be_cause = rank.exit_code != 0 && !rank.has_saved() && !rank.blames_peer();
      raw.push_back(may_be_cause ? worker.stacks().of_failure(rank.status) : "");
    }
  }
  symbolizer_.emplace(std::move(raw));
}

void StackCollector::hurry() {
  if (symbolizer_) symbolizer_->give_up_within(kLongestNamingAfterStop);
}

}  // namespace xlaunch
