#include "apps/status/views.h"

#include <cmath>

#include "apps/common/text/display.h"
#include "apps/status/format.h"
#include "lib/base/json.h"
#include "lib/base/utf8.h"

namespace xlaunch::status {
namespace {

template <typename Number>
json::Value or_null(const std::optional<Number>& number) {
  return number ? json::Value(*number) : json::Value();
}

json::Value finite_or_null(double number) {
  return std::isfinite(number) ? json::Value(number) : json::Value();
}

json::Value text_or_null(const std::string& text) {
  return text.empty() ? json::Value() : json::Value(repair_utf8(text));
}

json::Object metrics_object(const Run& run) {
  json::Object metrics;
  for (const auto& [name, series] : run.metrics) {
    const Series::Bucket all = series->whole();
    metrics.emplace(name, json::Object{{"latest", finite_or_null(series->latest())},
                                       {"step", all.last_step},
                                       {"min", finite_or_null(all.min)},
                                       {"max", finite_or_null(all.max)},
                                       {"count", all.count},
                                       {"not_finite", all.count - all.finite}});
  }
  return metrics;
}

json::Object run_object(const Run& run) {
  const RunStatus& status = run.status;
  json::Array hosts;
  for (const auto& host : status.hosts)
    hosts.emplace_back(json::Object{{"name", host.name}, {"devices", host.devices}});
  json::Value failure;
  if (status.last_failure) {
    failure = json::Object{{"report", repair_utf8(status.last_failure->report)},
                           {"time", or_null(status.last_failure->time)}};
  }
  return {
      {"folder", repair_utf8(run.folder.native())},
      {"state", state_name(status.state)},
      {"begun", status.has_begun},
      {"waiting", status.is_waiting},
      {"exit_code", or_null(status.exit_code)},
      {"note", text_or_null(status.note)},
      {"step", status.step},
      {"total_steps", or_null(status.total_steps)},
      {"steps_per_second", or_null(status.steps_per_second)},
      {"seconds_left", or_null(status.seconds_left)},
      {"last_line_time", run.log->lines() > 0 ? json::Value(run.log->last_time()) : json::Value()},
      {"lines", run.log->lines()},
      {"damaged_lines", run.log->damaged_lines()},
      {"metrics", metrics_object(run)},
      {"metrics_left_out", run.log->has_left_out_names()},
      {"hosts", hosts},
      {"checkpoints", json::Object{{"location", text_or_null(status.checkpoints.location)},
                                   {"steps", status.checkpoints.steps}}},
      {"restarts", status.restarts},
      {"last_failure", failure}};
}

json::Object runs_object(const Overview& overview) {
  json::Array runs;
  std::int64_t steps = 0;
  for (const Run& run : overview.runs) {
    runs.emplace_back(run_object(run));
    if (__builtin_add_overflow(steps, run.status.step, &steps)) steps = INT64_MAX;
  }
  return {{"state", state_name(overview.state())}, {"step", steps}, {"runs", runs}};
}

}  // namespace

std::string as_json(const Overview& overview) {
  return printable(json::write(overview.is_one_run ? run_object(overview.runs.front())
                                                   : runs_object(overview))) +
         '\n';
}

}  // namespace xlaunch::status
