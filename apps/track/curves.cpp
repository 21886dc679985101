#include "apps/track/curves.h"

#include <algorithm>
#include <cmath>

#include "apps/track/names.h"
#include "lib/base/error.h"

namespace xlaunch::track {

std::int64_t to_milliseconds(double seconds) {
  return std::llround(std::clamp(seconds * 1000, 0.0, 0x1p53));
}

void Curves::send(std::string_view text, double default_time, MlflowRun& run) {
  ++lines_;
  const MetricsLine* line = parser_.parse(text);
  if (line == nullptr) {
    if (!trim(text).empty())
      notes_.say_once("line", "line ", lines_, " is no JSON object; such lines are not sent");
    return;
  }
  if (parser_.has_left_out_names()) {
    notes_.say_once("names", "names beyond the first ", MetricsParser::kMostNames, ", or over ",
                    MetricsParser::kLongestName, " bytes long, are not sent");
  }
  if (line->step) step_ = line->step;
  const std::int64_t time = to_milliseconds(line->timestamp.value_or(default_time));
  for (const auto& [name, value] : line->members) {
    if (value) {
      send_point(name, {step_.value_or(lines_), time, *value}, run);
    } else {
      notes_.say_once("value " + parser_.name(name), quote(parser_.name(name)),
                      " has values that are no numbers, and those are not sent");
    }
  }
}

void Curves::send_point(std::size_t name, const MlflowRun::Point& point, MlflowRun& run) {
  Curve& curve = curve_of(name);
  if (curve.last_step && point.step <= *curve.last_step) {
    notes_.say_once("step " + curve.key, quote(parser_.name(name)), " is logged at step ",
                    point.step, " after step ", *curve.last_step,
                    "; only values at rising steps are sent");
    return;
  }
  curve.last_step = point.step;
  const MlflowRun::Point* last = run.last_point(curve.key);
  if (last == nullptr || point.step > last->step) {
    run.add_point(curve.key, point);
  } else if (point.step == last->step && std::isfinite(point.value) && point.value != last->value) {
    notes_.say_once(concat("repeat ", point.step), "steps up to ", point.step,
                    " were repeated with other values, and MLflow keeps the earlier ones");
  }
}

Curves::Curve& Curves::curve_of(std::size_t name) {
  const auto [curve, is_new] = curves_.try_emplace(name);
  if (!is_new) return curve->second;
  const std::string& text = parser_.name(name);
  const std::string& key = curve->second.key = mlflow_name(text);
  if (const auto [other, is_free] = names_.emplace(key, text); !is_free) {
    throw UsageError(concat("the metrics ", quote(other->second), " and ", quote(text),
                            " would both be ", quote(key), " in MLflow; rename one"));
  }
  if (key != text)
    notes_.say_once("name " + key, "in MLflow, ", quote(text), " is named ", quote(key));
  return curve->second;
}

Texts Curves::renamed() const {
  Texts tags;
  for (const auto& [key, name] : names_) {
    if (key != name) tags["xlaunch.name." + key] = name;
  }
  return tags;
}

}  // namespace xlaunch::track
