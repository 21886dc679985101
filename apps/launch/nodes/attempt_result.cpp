#include "apps/launch/nodes/attempt_result.h"

#include "apps/launch/supervise/hang.h"
#include "apps/launch/supervise/hang_report.h"
#include "apps/launch/supervise/report.h"
#include "lib/base/text.h"

namespace xlaunch {
namespace {

/// When a node is lost or stopping, a rank that lost its peer is not a cause. Nor is one that died
/// of the stop signal, as a machine that shuts down signals every process.
void ignore_secondary_failures(std::vector<RankOutcome>& ranks, std::optional<int> stop_signal) {
  for (RankOutcome& rank : ranks) {
    if (rank.has_failed() && (rank.blames_peer() || rank.signal == stop_signal))
      rank.was_stopped = true;
  }
}

void find_early_exit(AttemptFindings& record) {
  const std::vector<int> early_exits = exited_before_failure(record.ranks, true);
  if (early_exits.empty()) return;
  record.has_hung = true;
  record.events.push_back(describe_early_exit(record.ranks, early_exits));
}

AttemptResult::Next choose_next(const AttemptFindings& record, bool is_elastic) {
  using enum AttemptResult::Next;
  if (record.must_end) return kEnd;
  if (record.lost_node_code && is_elastic) return kRendezvous;
  if (!record.stop_signal && was_asked_to_save(record.ranks)) return kEnd;
  if (record.lost_node_code || record.has_hung || first_cause(record.ranks) != nullptr)
    return kRestart;
  return record.stop_signal ? kRendezvous : kRestart;
}

}  // namespace

AttemptResult evaluate_attempt(AttemptFindings record, bool is_elastic) {
  std::vector<RankOutcome>& ranks = record.ranks;
  // A stop that came after every rank had finished changes nothing.
  if (const int code = job_exit_code(ranks, record.world_size, {}); code == 0)
    return {.exit_code = code};
  if (record.lost_node_code || record.stop_signal) {
    ignore_secondary_failures(ranks, record.stop_signal);
  } else if (!record.has_hung) {
    find_early_exit(record);
  }

  AttemptResult result{.exit_code = job_exit_code(ranks, record.world_size, record.stop_signal),
                       .next = choose_next(record, is_elastic),
                       .was_asked_too_late = record.was_asked_too_late};
  if (record.has_hung) {
    result.exit_code = kExitHang;
  } else if (record.lost_node_code && first_cause(ranks) == nullptr) {
    result.exit_code = *record.lost_node_code;
  }
  if (std::string stacks = record.has_hung ? describe_stacks(ranks) : ""; !stacks.empty())
    record.events.push_back(std::move(stacks));
  std::string outcome = record.has_hung ? describe_kills(ranks) : describe_outcome(ranks);
  if (!outcome.empty()) record.events.push_back(std::move(outcome));
  if (record.events.empty() && !record.stop_signal && result.exit_code != kExitPreempted)
    record.events.emplace_back("the ranks were stopped before they had finished.");
  result.report = join(record.events, "\n");
  if (result.exit_code == kExitPreempted) result.exit_message = describe_preemption(ranks);
  return result;
}

}  // namespace xlaunch
