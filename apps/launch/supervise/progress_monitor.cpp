#include "apps/launch/supervise/progress_monitor.h"

#include <algorithm>
#include <utility>

#include "apps/launch/supervise/hang_report.h"
#include "lib/base/text.h"

namespace xlaunch {
namespace {

constexpr std::chrono::milliseconds kCheckInterval{200};

}  // namespace

ProgressMonitor::ProgressMonitor(const Job& job, WorkerSet& workers, StackCollector& stacks,
                                 Console& console)
    : workers_(workers),
      stacks_(stacks),
      console_(console),
      hangs_(Seconds(job.plan.settings.number("recovery.hang_warning")),
             Seconds(job.plan.settings.number("recovery.hang_timeout"))) {}

Instant ProgressMonitor::next_check() const { return last_check_ + kCheckInterval; }

std::optional<Stall> ProgressMonitor::check(const std::vector<RankOutcome>& ranks) {
  const Instant now = Clock::now();
  Seconds elapsed = now - std::exchange(last_check_, now);
  const bool was_compiling =
      std::exchange(is_compiling_, std::ranges::any_of(workers_, &Worker::is_compiling));
  if (was_compiling || is_compiling_ || is_job_compiling_ || workers_.debugged() != nullptr) {
    elapsed = Seconds(0);
    stragglers_.drop_window();
  }
  const Clock::duration stopped_time = Clock::stopped_time();
  if (stopped_time != std::exchange(stopped_time_, stopped_time)) stragglers_.drop_window();
  stragglers_.update(ranks, now);
  const HangDetector::Finding finding = hangs_.update(ranks, elapsed);
  if (finding == HangDetector::Finding::kNothing) return std::nullopt;
  if (console_.is_full(STDOUT_FILENO))
    console_.say("standard output is not being read, which holds up the ranks that write to it.");

  Stall stall{.is_fatal = finding != HangDetector::Finding::kSlow};
  if (finding == HangDetector::Finding::kEarlyExit) stall.early_exits = exited_before_wait(ranks);
  return stall;
}

void ProgressMonitor::report_stall(const Stall& stall) {
  const std::vector<RankOutcome> ranks = workers_.snapshots();
  const std::string timeout = concat(hangs_.timeout().count());
  if (stall.is_fatal) {
    hang_report_ = stall.early_exits.empty() ? announce_hang(ranks, timeout)
                                             : describe_early_exit(ranks, stall.early_exits);
    console_.say(hang_report_);
  } else {
    console_.say(warn_of_hang(ranks, concat(hangs_.warning().count()), timeout));
  }
  if (stall.early_exits.empty()) stacks_.begin_sample(stall.is_fatal);
}

void ProgressMonitor::report_stacks(const std::vector<RankOutcome>& ranks) {
  const std::string stacks = describe_stacks(ranks);
  if (stacks.empty()) return;
  console_.say(stacks);
  if (!hang_report_.empty()) hang_report_ += '\n' + stacks;
}

}  // namespace xlaunch
