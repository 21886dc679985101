#include "apps/launch/report.h"

#include <algorithm>

#include "apps/launch/signals.h"
#include "lib/text.h"

namespace xlaunch {
namespace {

constexpr std::size_t kLongestLine = 400;
constexpr std::size_t kMostExceptionLines = 10;

std::string shortened(std::string_view line) {
  if (line.size() <= kLongestLine) return std::string(line);
  std::size_t end = kLongestLine;
  while (end > 0 && (static_cast<unsigned char>(line[end]) & 0xC0U) == 0x80U) --end;  // UTF-8
  return concat(line.substr(0, end), "...");
}

/// "rank 1" or "ranks 0, 2"; empty when none matches.
template <typename Predicate>
std::string name_ranks(const std::vector<RankOutcome>& ranks, Predicate matches) {
  std::vector<int> numbers;
  for (const RankOutcome& rank : ranks) {
    if (matches(rank)) numbers.push_back(rank.rank);
  }
  if (numbers.empty()) return "";
  return (numbers.size() == 1 ? "rank " : "ranks ") + join(numbers, ", ");
}

std::string how_it_ended(const RankOutcome& rank) {
  if (rank.signal == 0) return concat("exited with code ", rank.exit_code);
  return rank.was_stopped ? "reported an error" : "was killed by " + signal_name(rank.signal);
}

std::string fate_of_others(const std::vector<RankOutcome>& ranks, const RankOutcome& cause) {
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

std::string where_to_look(const std::vector<RankOutcome>& ranks, bool has_other_nodes) {
  const std::string early = name_ranks(ranks, [](const RankOutcome& rank) {
    return rank.has_ended && rank.exit_code == 0 && !rank.was_stopped;
  });
  if (!early.empty()) {
    return concat("It lost a peer, and ", early,
                  " had exited with code 0; every rank must join every collective.");
  }
  return has_other_nodes ? "It lost a peer, so the cause may be in another node's output."
                         : "It lost a peer or gave up waiting, and no other rank failed by itself.";
}

void describe_failure(const std::vector<RankOutcome>& ranks, const RankOutcome& cause,
                      std::string_view host, bool has_other_nodes,
                      std::vector<std::string>& lines) {
  lines.push_back(concat("rank ", cause.rank, " (", host, ", pid ", cause.pid, ") ",
                         how_it_ended(cause),
                         cause.status.attached ? concat(" at step ", cause.status.step) : "",
                         fate_of_others(ranks, cause), '.'));
  auto exception = split(trim(cause.exception), '\n');
  exception.resize(std::min(exception.size(), kMostExceptionLines));
  std::ranges::transform(exception, std::back_inserter(lines), shortened);
  if (cause.blames_peer()) lines.push_back(where_to_look(ranks, has_other_nodes));
  if (cause.signal == SIGKILL && !cause.was_stopped) {
    lines.emplace_back("xlaunch did not send it; if nobody else did, memory may have run out.");
  }
  if (!cause.last_lines.empty()) lines.emplace_back("Its last lines:");
  for (const std::string& line : cause.last_lines) lines.push_back("  " + shortened(line));
}

}  // namespace

std::string describe_outcome(const std::vector<RankOutcome>& ranks, std::string_view host,
                             bool has_other_nodes) {
  std::vector<std::string> lines;
  if (const RankOutcome* cause = first_cause(ranks)) {
    describe_failure(ranks, *cause, host, has_other_nodes, lines);
  }
  const std::string killed =
      name_ranks(ranks, [](const RankOutcome& rank) { return rank.was_killed && rank.has_ended; });
  if (!killed.empty()) lines.push_back(killed + " did not stop when asked, and got SIGKILL.");
  for (const RankOutcome& rank : ranks) {
    if (rank.has_ended) continue;
    lines.push_back(concat("rank ", rank.rank, " (pid ", rank.pid, ") outlived SIGKILL; it is ",
                           "probably stuck in a driver or a network file system."));
  }
  return join(lines, "\n");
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
