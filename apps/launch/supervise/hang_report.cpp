#include "apps/launch/supervise/hang_report.h"

#include <algorithm>
#include <ranges>

#include "apps/launch/supervise/report.h"
#include "lib/base/text.h"

namespace xlaunch {
namespace {

using Ranks = std::vector<const RankOutcome*>;

constexpr std::size_t kMostQuotedRanks = 3;
constexpr std::size_t kMostStacks = 5;

bool is_in_own_kernel(const RankStatus& status) {
  return status.is_device_wait && status.waiting_in == RankStatus::kOwnKernel;
}

std::string describe_wait(const RankOutcome& rank) {
  const RankStatus& status = rank.status;
  if (rank.is_on_xla && is_in_own_kernel(status)) return "a program on the device";
  // The host has run ahead of the device, so its collective number and step would mislead.
  if (status.is_device_wait)
    return status.waiting_in + (rank.is_on_xla ? " on the device" : " on the GPU");
  const std::string name = status.waiting_in.empty() ? "collective" : status.waiting_in;
  return concat(name, " #", status.collectives_entered, " at step ", status.step);
}

/// "ranks 0, 2 wait in all_reduce #812 at step 203", once for each collective.
std::vector<std::string> name_waits(const Ranks& waiters) {
  using Group = std::pair<std::string, std::vector<int>>;
  std::vector<Group> groups;
  for (const RankOutcome* rank : waiters) {
    const std::string wait = describe_wait(*rank);
    auto group = std::ranges::find(groups, wait, &Group::first);
    if (group == groups.end()) group = groups.insert(group, {wait, {}});
    group->second.push_back(rank->rank);
  }
  std::vector<std::string> clauses;
  clauses.reserve(groups.size());
  for (const auto& [wait, numbers] : groups) {
    clauses.push_back(
        concat(name_ranks(numbers), numbers.size() == 1 ? " waits in " : " wait in ", wait));
  }
  return clauses;
}

std::string_view name_state(ProcessState state) {
  switch (state) {
    case ProcessState::kRunning:
      return "running";
    case ProcessState::kSleeping:
      return "sleeping";
    case ProcessState::kInDiskWait:
      return "in disk wait";
    case ProcessState::kStopped:
      return "stopped";
    default:
      return "in an unknown state";
  }
}

std::string describe_activity(const RankOutcome& rank) {
  const RankStatus& status = rank.status;
  if (rank.has_ended) {
    return concat(
        "exited with code ", rank.exit_code,
        status.attached ? concat(" at step ", status.step) : " before it started its runtime");
  }
  const std::string_view state = name_state(rank.state);
  if (status.failure) return concat("has reported an error and is ", state);
  if (!status.attached) return concat("has not yet started its runtime and is ", state);
  if (status.is_compiling) return concat("is ", state, " while compiling, at step ", status.step);
  if (status.waiting_in.empty()) return concat("has not arrived and is ", state);
  if (is_in_own_kernel(status) && rank.state != ProcessState::kStopped)
    return concat(rank.is_on_xla ? "has a program on its device" : "has a kernel on its GPU",
                  " that does not end, from step ", status.step + 1, " or before");
  return concat("is ", state, " inside ", describe_wait(rank));
}

std::vector<std::string> name_culprits(const Ranks& culprits) {
  std::vector<std::string> clauses;
  for (const RankOutcome* rank : culprits) {
    clauses.push_back(concat(identify(*rank), ' ', describe_activity(*rank)));
  }
  return clauses;
}

void quote_culprits(const Ranks& culprits, std::vector<std::string>& lines) {
  for (std::size_t index = 0; index < std::min(culprits.size(), kMostQuotedRanks); ++index) {
    const RankOutcome& rank = *culprits[index];
    quote_exception(rank, lines);
    quote_last_lines(rank,
                     culprits.size() == 1 ? "Its last lines:"
                                          : concat("The last lines of rank ", rank.rank, ':'),
                     lines);
  }
}

std::string_view why_nobody_is_missing(std::size_t distinct_waits) {
  if (distinct_waits > 1) return "every rank must join the same collectives in the same order";
  return "no rank is missing, so the backend or a device is stuck";
}

}  // namespace

bool only_waits(const RankOutcome& rank) {
  return !rank.has_ended && !rank.status.waiting_in.empty() && !rank.is_frozen() &&
         !rank.status.is_compiling && !has_own_error(rank.status) && !is_in_own_kernel(rank.status);
}

std::string describe_hang(const std::vector<RankOutcome>& ranks) {
  std::int64_t furthest = 0;
  for (const RankOutcome& rank : ranks) {
    if (!rank.has_ended) furthest = std::max(furthest, rank.status.collectives_entered);
  }
  Ranks waiters;
  Ranks culprits;
  for (const RankOutcome& rank : ranks) {
    if (rank.has_ended && rank.status.collectives_entered >= furthest) continue;  // it did its part
    (only_waits(rank) ? waiters : culprits).push_back(&rank);
  }
  std::vector<std::string> clauses = name_waits(waiters);
  if (culprits.empty()) clauses.emplace_back(why_nobody_is_missing(clauses.size()));
  std::ranges::move(name_culprits(culprits), std::back_inserter(clauses));
  std::vector<std::string> lines = {join(clauses, "; ") + '.'};
  quote_culprits(culprits, lines);
  return join(lines, "\n");
}

std::string warn_of_hang(const std::vector<RankOutcome>& ranks, std::string_view seconds,
                         std::string_view timeout) {
  return concat("warning: after ", seconds, " s, ", describe_hang(ranks),
                "\nThe job counts as hung at ", timeout, " s (--hang-timeout).");
}

std::string announce_hang(const std::vector<RankOutcome>& ranks, std::string_view timeout) {
  return concat("the job has hung: after ", timeout, " s, ", describe_hang(ranks),
                "\nIf that is only slowness, raise --hang-timeout.");
}

std::string describe_stacks(const std::vector<RankOutcome>& ranks) {
  struct Group {
    std::string_view stack;
    bool is_late = false;
    std::vector<int> numbers;
  };
  std::vector<Group> groups;
  for (const RankOutcome& rank : ranks) {
    if (rank.stack.empty()) continue;
    auto group = std::ranges::find(groups, rank.stack, &Group::stack);
    if (group == groups.end()) group = groups.insert(group, {rank.stack});
    group->is_late = group->is_late || rank.was_late;
    group->numbers.push_back(rank.rank);
  }
  std::ranges::stable_sort(groups, {}, [](const Group& group) {
    return std::pair(!group.is_late, group.numbers.size());
  });
  std::vector<std::string> lines;
  for (const Group& group : groups | std::views::take(kMostStacks))
    lines.push_back(concat("The stack of ", name_ranks(group.numbers), ":\n", group.stack));
  if (groups.size() > kMostStacks)
    lines.push_back(concat("Other ranks are at ", groups.size() - kMostStacks, " more places."));
  return join(lines, "\n");
}

std::string describe_early_exit(const std::vector<RankOutcome>& ranks,
                                const std::vector<int>& early_exits) {
  Ranks waiters;
  Ranks culprits;
  for (const RankOutcome& rank : ranks) {
    if (std::ranges::count(early_exits, rank.rank) > 0) {
      culprits.push_back(&rank);
    } else if (!rank.has_finished() && (rank.status.failure || !rank.status.waiting_in.empty())) {
      waiters.push_back(&rank);
    }
  }
  std::vector<std::string> lines = {concat(join(name_culprits(culprits), " and "), ", while ",
                                           join(name_waits(waiters), " and "), '.'),
                                    "Every rank must join every collective."};
  quote_culprits(culprits, lines);
  return join(lines, "\n");
}

}  // namespace xlaunch
