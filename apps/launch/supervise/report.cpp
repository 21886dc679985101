#include "apps/launch/supervise/report.h"

#include <algorithm>
#include <boost/nowide/utf/utf.hpp>

#include "lib/base/error.h"
#include "lib/base/signals.h"
#include "lib/base/text.h"

namespace xlaunch {
namespace {

constexpr std::size_t kLongestLine = 400;
constexpr std::size_t kMostExceptionLines = 10;

std::string shortened(std::string_view line) {
  if (line.size() <= kLongestLine) return std::string(line);
  std::size_t end = kLongestLine;
  while (end > 0 && boost::nowide::utf::utf_traits<char>::is_trail(line[end])) --end;
  return concat(line.substr(0, end), "...");
}

/// "rank 1" or "ranks 0, 2"; empty when none matches.
template <typename Predicate>
std::string name_ranks_that(const std::vector<RankOutcome>& ranks, Predicate matches) {
  std::vector<int> numbers;
  for (const RankOutcome& rank : ranks) {
    if (matches(rank)) numbers.push_back(rank.rank);
  }
  return numbers.empty() ? "" : name_ranks(numbers);
}

std::string how_it_ended(const RankOutcome& rank) {
  if (rank.signal == 0) return concat("exited with code ", rank.exit_code);
  return rank.was_stopped && rank.has_failed() ? "reported an error"
                                               : "was killed by " + signal_name(rank.signal);
}

std::string describe_others(const std::vector<RankOutcome>& ranks, const RankOutcome& cause) {
  const auto stopped = std::ranges::count_if(ranks, [&](const RankOutcome& rank) {
    return &rank != &cause && (rank.was_stopped || rank.blames_peer());
  });
  const auto failed = std::ranges::count_if(ranks, [&](const RankOutcome& rank) {
    return &rank != &cause && rank.has_failed() && !rank.was_stopped && !rank.blames_peer();
  });
  std::string text;
  if (failed > 0) text += concat("; ", failed, " more failed after it");
  if (stopped == 1) text += "; 1 other rank was stopped";
  if (stopped > 1) text += concat("; ", stopped, " other ranks were stopped");
  return text;
}

std::string explain_lost_peer(const std::vector<RankOutcome>& ranks) {
  const std::string early =
      name_ranks_that(ranks, [](const RankOutcome& rank) { return rank.has_finished(); });
  if (!early.empty()) {
    return concat("It lost a peer, and ", early,
                  " had exited with code 0; every rank must join every collective.");
  }
  return "It lost a peer or gave up waiting, and no other rank failed by itself.";
}

void explain_sigkill(const RankOutcome& rank, std::vector<std::string>& lines) {
  if (const OomKills& kills = rank.oom_kills; kills.count > 0) {
    lines.push_back(concat(kills.is_under_limit ? "The memory limit of its cgroup was reached"
                                                : "The kernel killed a process for lack of memory",
                           " (oom_kill rose by ", kills.count, ")."));
  } else if (rank.signal == SIGKILL && !rank.was_stopped) {
    lines.emplace_back("xlaunch did not send it; if nobody else did, memory may have run out.");
  }
}

void describe_failure(const std::vector<RankOutcome>& ranks, const RankOutcome& cause,
                      std::vector<std::string>& lines) {
  lines.push_back(concat(identify(cause), ' ', how_it_ended(cause),
                         cause.status.attached ? concat(" at step ", cause.status.step) : "",
                         cause.status.is_compiling ? ", while compiling" : "",
                         describe_others(ranks, cause), '.'));
  quote_exception(cause, lines);
  if (cause.blames_peer()) lines.push_back(explain_lost_peer(ranks));
  explain_sigkill(cause, lines);
  if (!cause.stack.empty()) lines.push_back("Its stack:\n" + cause.stack);
  quote_last_lines(cause, "Its last lines:", lines);
}

/// The runtime has refused a setting or a file as it started, as every rank is about to.
bool is_refusal(const RankOutcome& rank) {
  const bool was_starting =
      rank.status.collectives_entered == 0 || rank.status.waiting_in == "start-up";
  return rank.exit_code == kExitUsage && was_starting && has_own_error(rank.status) &&
         !rank.exception.empty();
}

std::string describe_refusal(const std::vector<RankOutcome>& ranks, const RankOutcome& cause) {
  const bool is_on_one_host =
      std::ranges::all_of(ranks, [&](const RankOutcome& rank) { return rank.host == cause.host; });
  return concat(is_on_one_host ? "" : concat("on ", cause.host, ": "), trim(cause.exception));
}

}  // namespace

std::string describe_outcome(const std::vector<RankOutcome>& ranks) {
  const bool was_saving = std::ranges::any_of(ranks, &RankOutcome::has_saved);
  const RankOutcome* cause = first_cause(ranks);
  const RankOutcome* bad = first_bad_end(ranks);
  const bool broke_save = was_saving && bad != nullptr && (cause == nullptr || is_preempted(ranks));
  if (cause == nullptr && bad != nullptr && (was_saving || bad->oom_kills.count > 0)) cause = bad;

  std::vector<std::string> lines;
  if (cause != nullptr && is_refusal(*cause)) {
    lines.push_back(describe_refusal(ranks, *cause));
  } else if (cause != nullptr) {
    describe_failure(ranks, *cause, lines);
  }
  if (std::string kills = describe_kills(ranks); !kills.empty()) lines.push_back(std::move(kills));
  if (broke_save)
    lines.emplace_back("The job was being preempted, and its last save may not have finished.");
  return join(lines, "\n");
}

std::string describe_kills(const std::vector<RankOutcome>& ranks) {
  std::vector<std::string> lines;
  const std::string killed = name_ranks_that(
      ranks, [](const RankOutcome& rank) { return rank.was_killed && rank.has_ended; });
  if (!killed.empty()) lines.push_back(killed + " did not stop when asked, and got SIGKILL.");
  for (const RankOutcome& rank : ranks) {
    if (rank.has_ended) continue;
    lines.push_back(concat("rank ", rank.rank, " (pid ", rank.pid, ") outlived SIGKILL; it is ",
                           "probably stuck in a driver or a network file system."));
  }
  return join(lines, "\n");
}

std::string describe_preemption(const std::vector<RankOutcome>& ranks) {
  const auto saver = std::ranges::find_if(
      ranks, [](const RankOutcome& rank) { return rank.has_saved() && rank.status.attached; });
  return concat("the job was preempted, with its state saved",
                saver == ranks.end() ? "" : concat(" at step ", saver->status.step), '.');
}

std::string name_ranks(const std::vector<int>& numbers) {
  return (numbers.size() == 1 ? "rank " : "ranks ") + join(numbers, ", ");
}

std::string identify(const RankOutcome& rank) {
  return concat("rank ", rank.rank, " (", rank.host, ", pid ", rank.pid, ')');
}

void quote_exception(const RankOutcome& rank, std::vector<std::string>& lines) {
  auto exception = split(trim(rank.exception), '\n');
  exception.resize(std::min(exception.size(), kMostExceptionLines));
  std::ranges::transform(exception, std::back_inserter(lines), shortened);
}

void quote_last_lines(const RankOutcome& rank, std::string_view heading,
                      std::vector<std::string>& lines) {
  if (!rank.last_lines.empty()) lines.emplace_back(heading);
  for (const std::string& line : rank.last_lines) lines.push_back("  " + shortened(line));
}

std::vector<std::string> last_lines_of(std::string_view text, std::size_t count) {
  std::vector<std::string> lines;
  while (!text.empty() && lines.size() < count) {
    const std::size_t start = text.rfind('\n') + 1;  // 0 when there is none
    std::string_view line = text.substr(start);
    text = text.substr(0, start == 0 ? 0 : start - 1);
    line = line.substr(0, line.find_last_not_of("\r \t") + 1);
    line.remove_prefix(line.rfind('\r') + 1);
    if (!line.empty()) lines.emplace_back(line);
  }
  std::ranges::reverse(lines);
  return lines;
}

}  // namespace xlaunch
