#include "apps/status/views.h"

#include <algorithm>
#include <ranges>

#include "apps/common/text/display.h"
#include "apps/status/format.h"
#include "lib/base/text.h"

namespace xlaunch::status {
namespace {

using Row = std::vector<std::string>;

constexpr std::size_t kWidestName = 40;
constexpr std::size_t kWidestRunName = 60;
constexpr std::size_t kMostListed = 6;
constexpr std::size_t kMostMetricColumns = 3;
constexpr std::size_t kNarrowestCurve = 10;
constexpr std::size_t kWidestCurve = 60;

std::string_view shown_state(const RunStatus& run) {
  if (run.is_waiting) return "waiting";
  return run.has_begun ? state_name(run.state) : "not begun";
}

std::string step_of_total(const RunStatus& run) {
  return run.total_steps ? concat(run.step, " of ", *run.total_steps) : concat(run.step);
}

std::string time_since(double time, double now) { return format_duration(now - time) + " ago"; }

std::string first_few(Row items) {
  const std::size_t count = items.size();
  items.resize(std::min(count, kMostListed));
  return join(items, ", ") +
         (count > kMostListed ? concat(" and ", count - kMostListed, " more") : "");
}

std::string headline(const Run& run, std::string_view name) {
  const RunStatus& status = run.status;
  std::string line = concat(name, ": ", shown_state(status));
  if (status.exit_code.value_or(0) != 0) line += concat(" with exit code ", *status.exit_code);
  if (!status.has_begun) return line;
  line += ", step " + step_of_total(status);
  if (status.steps_per_second && status.state == RunState::kRunning)
    line += ", " + format_rate(*status.steps_per_second);
  if (status.seconds_left) line += concat(", ", format_duration(*status.seconds_left), " left");
  return line;
}

/// "node1 (cuda:0, cuda:1)", or "node1 (4 x cpu)".
std::string describe_host(const AttemptRecord::Host& host) {
  const Row& devices = host.devices;
  if (devices.empty()) return host.name;
  const bool are_same = std::ranges::count(devices, devices.front()) == std::ssize(devices);
  return concat(host.name, " (",
                are_same && devices.size() > 1 ? concat(devices.size(), " x ", devices.front())
                                               : join(devices, ", "),
                ')');
}

std::string describe_checkpoints(const Checkpoints& checkpoints) {
  Row steps;
  for (const std::int64_t step : checkpoints.steps) steps.push_back(concat(step));
  if (steps.empty()) return "none in " + checkpoints.location;
  return concat(steps.size() == 1 ? "step " : "steps ", first_few(steps), " in ",
                checkpoints.location);
}

Row notes_on(const Run& run) {
  Row notes;
  if (!run.status.note.empty()) notes.push_back(run.status.note);
  if (const auto count = run.log->damaged_lines(); count > 0)
    notes.push_back(
        concat(count, count == 1 ? " damaged line was" : " damaged lines were", " passed over."));
  if (run.log->has_left_out_names()) {
    notes.push_back(concat("The log has over ", MetricsParser::kMostNames - 2,
                           " names, or one of over ", MetricsParser::kLongestName,
                           " bytes; those are left out."));
  }
  return notes;
}

std::string facts(const Run& run, double now) {
  const RunStatus& status = run.status;
  std::vector<Row> rows = {
      {"last line", run.log->lines() > 0 ? time_since(run.log->last_time(), now) : "none yet"}};
  Row hosts;
  std::ranges::transform(status.hosts, std::back_inserter(hosts), describe_host);
  if (!hosts.empty()) rows.push_back({"hosts", first_few(hosts)});
  if (!status.checkpoints.location.empty())
    rows.push_back({"checkpoints", describe_checkpoints(status.checkpoints)});
  if (status.restarts > 0) rows.push_back({"restarts", concat(status.restarts)});
  for (const std::string& note : notes_on(run)) rows.push_back({"note", note});
  return aligned_table(rows, "");
}

/// Gives the curves a last column, of the width that the others leave.
std::string with_curves(std::vector<Row> rows, std::string_view alignments,
                        const std::vector<const Series*>& curves, std::size_t width) {
  const std::string headings = aligned_table(rows, alignments);
  const std::size_t used = display_width(headings.substr(0, headings.find('\n'))) + 2;
  const std::size_t left = std::clamp(width - std::min(width, used), kNarrowestCurve, kWidestCurve);
  for (std::size_t index = 0; index < curves.size(); ++index) {
    if (curves[index] != nullptr) rows[index + 1].push_back(sparkline(*curves[index], left));
  }
  return aligned_table(std::move(rows), alignments);
}

std::string metrics_table(const Run& run, std::size_t width) {
  if (run.metrics.empty()) return "";
  std::vector<Row> rows = {{"metric", "latest", "at step", "lowest", "highest"}};
  std::vector<const Series*> curves;
  for (const auto& [name, series] : run.metrics) {
    const Series::Bucket all = series->whole();
    rows.push_back({abridged(printable(name), kWidestName), format_value(series->latest()),
                    concat(all.last_step), all.finite > 0 ? format_value(all.min) : "",
                    all.finite > 0 ? format_value(all.max) : ""});
    curves.push_back(series);
  }
  return '\n' + with_curves(rows, "<>>>>", curves, width);
}

std::string last_failure(const RunStatus& run, double now) {
  if (!run.last_failure) return "";
  const auto& [report, time] = *run.last_failure;
  std::string text = concat("\nLast failure", time ? ", " + time_since(*time, now) : "", ":\n");
  std::istringstream lines(report);
  for (std::string line; std::getline(lines, line);) text += concat("  ", printable(line), '\n');
  return text;
}

std::string count_states(const Overview& overview) {
  std::map<std::string_view, int> counts;
  for (const Run& run : overview.runs) ++counts[shown_state(run.status)];
  Row parts;
  for (const auto& [state, count] : counts) parts.push_back(concat(count, ' ', state));
  return concat(overview.runs.size(),
                overview.runs.size() == 1 ? " run: " : " runs: ", join(parts, ", "), "\n\n");
}

/// The cells after the name and the state, under their headings.
std::vector<std::pair<std::string, std::string>> cells_of(const Run& run,
                                                          const Overview& overview) {
  const RunStatus& status = run.status;
  const bool is_running = status.state == RunState::kRunning;
  const auto& saved = status.checkpoints.steps;
  std::vector<std::pair<std::string, std::string>> cells = {
      {"step", status.has_begun ? step_of_total(status) : ""},
      {"rate", is_running && status.steps_per_second ? format_rate(*status.steps_per_second) : ""},
      {"left", status.seconds_left ? format_duration(*status.seconds_left) : ""},
      {"last line", run.log->lines() > 0 ? time_since(run.log->last_time(), overview.time) : ""},
      {"saved", saved.empty() ? "" : concat(saved.front())},
      {"restarts", status.restarts > 0 ? concat(status.restarts) : ""}};
  // The first metric comes last, beside its curve.
  for (const std::string& name :
       overview.metric_names | std::views::take(kMostMetricColumns) | std::views::reverse) {
    const Series* series = run.series(name);
    cells.emplace_back(abridged(printable(name), kWidestName),
                       series ? format_value(series->latest()) : "");
  }
  return cells;
}

std::string runs_table(const Overview& overview, std::size_t width) {
  std::vector<Row> rows = {{"run", "state"}};
  std::vector<const Series*> curves;
  std::vector<decltype(cells_of({}, {}))> cells;
  for (const Run& run : overview.runs) {
    rows.push_back(
        {abridged(printable(run.name), kWidestRunName), std::string(shown_state(run.status))});
    curves.push_back(overview.metric_names.empty() ? nullptr
                                                   : run.series(overview.metric_names.front()));
    cells.push_back(cells_of(run, overview));
  }
  for (std::size_t column = 0; column < cells.front().size(); ++column) {
    if (std::ranges::all_of(cells, [&](const auto& row) { return row[column].second.empty(); }))
      continue;
    rows.front().push_back(cells.front()[column].first);
    for (std::size_t index = 0; index < cells.size(); ++index)
      rows[index + 1].push_back(cells[index][column].second);
  }
  return with_curves(rows, "<<" + std::string(rows.front().size() - 2, '>'), curves, width);
}

std::string remarks(const Overview& overview) {
  std::map<std::string, Row> runs_with;
  for (const Run& run : overview.runs) {
    Row notes = notes_on(run);
    if (const auto& failure = run.status.last_failure;
        failure && run.status.state == RunState::kFailed) {
      const Row lines = split(failure->report, '\n');
      if (!lines.empty()) notes.push_back(lines.front());
    }
    for (const std::string& note : notes) runs_with[note].push_back(run.name);
  }
  std::string text;
  for (const auto& [note, names] : runs_with)
    text += printable(concat(first_few(names), ": ", note)) + '\n';
  if (const Row& names = overview.metric_names; names.size() > kMostMetricColumns) {
    text += printable("For --metric, there is also " +
                      first_few({names.begin() + kMostMetricColumns, names.end()})) +
            ".\n";
  }
  return text.empty() ? "" : '\n' + text;
}

}  // namespace

std::string as_text(const Overview& overview, std::size_t width) {
  if (!overview.is_one_run)
    return count_states(overview) + runs_table(overview, width) + remarks(overview);
  const Run& run = overview.runs.front();
  return concat(printable(headline(run, run.folder.native())), "\n\n", facts(run, overview.time),
                metrics_table(run, width), last_failure(run.status, overview.time));
}

std::string as_line(const Run& run) {
  Row values;
  for (const auto& [name, series] : run.metrics)
    values.push_back(concat(name, ' ', format_value(series->latest())));
  return printable(concat(headline(run, run.name), values.empty() ? "" : "; ", first_few(values))) +
         '\n';
}

}  // namespace xlaunch::status
