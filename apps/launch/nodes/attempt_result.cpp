#include "apps/launch/nodes/attempt_result.h"

#include <algorithm>

#include "apps/launch/supervise/hang.h"
#include "apps/launch/supervise/hang_report.h"
#include "apps/launch/supervise/report.h"
#include "lib/base/error.h"
#include "lib/base/text.h"

namespace xlaunch {
namespace {

/// With a node gone or stopping, a rank that lost its peer is no news. Nor is one that the stop
/// signal reached first, as a machine that shuts down signals every process.
void excuse_bereaved(std::vector<RankOutcome>& ranks, std::optional<int> stop_signal) {
  for (RankOutcome& rank : ranks) {
    if (rank.has_failed() && (rank.blames_peer() || rank.signal == stop_signal))
      rank.was_stopped = true;
  }
}

void find_early_exit(AttemptRecord& record) {
  const std::vector<int> leavers = left_before_failure(record.ranks, true);
  if (leavers.empty()) return;
  record.has_hung = true;
  record.events.push_back(describe_early_exit(record.ranks, leavers));
}

Verdict::Next choose_next(const AttemptRecord& record, bool is_elastic) {
  using enum Verdict::Next;
  if (record.must_end) return kEnd;
  if (record.loss_code && is_elastic) return kRegroup;
  if (!record.stop_signal && was_asked_to_leave(record.ranks)) return kEnd;
  if (record.loss_code || record.has_hung || first_cause(record.ranks) != nullptr) return kRestart;
  return record.stop_signal ? kRegroup : kRestart;
}

}  // namespace

Verdict judge_attempt(AttemptRecord record, bool is_elastic) {
  std::vector<RankOutcome>& ranks = record.ranks;
  // A stop that came too late for every rank changes nothing.
  if (const int code = job_exit_code(ranks, record.world_size, {}); code == 0)
    return {.exit_code = code};
  if (record.loss_code || record.stop_signal) {
    excuse_bereaved(ranks, record.stop_signal);
  } else if (!record.has_hung) {
    find_early_exit(record);
  }

  Verdict verdict{.exit_code = job_exit_code(ranks, record.world_size, record.stop_signal),
                  .next = choose_next(record, is_elastic),
                  .was_asked_too_late = record.was_asked_too_late};
  if (record.has_hung) {
    verdict.exit_code = kExitHang;
  } else if (record.loss_code && first_cause(ranks) == nullptr) {
    verdict.exit_code = *record.loss_code;
  }
  std::string outcome = record.has_hung ? describe_kills(ranks) : describe_outcome(ranks);
  if (!outcome.empty()) record.events.push_back(std::move(outcome));
  if (record.events.empty() && !record.stop_signal && verdict.exit_code != kExitPreempted)
    record.events.emplace_back("the ranks were stopped before they had finished.");
  verdict.report = join(record.events, "\n");
  if (verdict.exit_code == kExitPreempted) verdict.last_words = describe_preemption(ranks);
  return verdict;
}

}  // namespace xlaunch
