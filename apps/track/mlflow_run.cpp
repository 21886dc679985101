#include "apps/track/mlflow_run.h"

#include <cmath>

#include "apps/track/names.h"
#include "lib/base/text.h"

namespace xlaunch::track {
namespace {

constexpr const char* kIdTag = "xlaunch.run_id";
// A batch may have 1,000 metrics or 100 texts, and 1 MB.
constexpr std::size_t kMostPoints = 1000;
constexpr std::size_t kMostKeyBytes = 800'000;
constexpr std::size_t kMostTexts = 25;

/// In the JSON of protocol buffers, a 0 may be left out and any number may be a string.
double number_member(const json::Value& object, const char* key) {
  if (!object.contains(key)) return 0;
  const json::Value& number = object.at(key);
  return number.is_string() ? std::strtod(number.get<std::string>().c_str(), nullptr)
                            : number.get<double>();
}

json::Value proto_number(double value) {
  if (std::isfinite(value)) return value;
  if (std::isnan(value)) return "NaN";
  return value > 0 ? "Infinity" : "-Infinity";
}

json::Value list_member(const json::Value& object, const char* key) {
  return object.contains(key) ? object.at(key) : json::Value::array();
}

Texts texts_member(const json::Value& data, const char* key) {
  Texts texts;
  for (const json::Value& pair : list_member(data, key))
    texts[json::member(pair, "key").get<std::string>()] = pair.value("value", "");
  return texts;
}

json::Value key_and_value(const std::string& key, const std::string& value) {
  return json::Object{{"key", key}, {"value", value}};
}

Texts fit_for_mlflow(const Texts& texts) {
  Texts fit;
  for (const auto& [name, text] : texts) fit[mlflow_name(name)] = mlflow_text(text);
  return fit;
}

const char* status_name(RunState state) {
  if (state == RunState::kRunning) return "RUNNING";
  if (state == RunState::kFinished) return "FINISHED";
  return state == RunState::kFailed ? "FAILED" : "KILLED";
}

}  // namespace

MlflowRun::MlflowRun(const Server& server, const std::string& experiment, const std::string& our_id,
                     const std::string& name, std::int64_t start_milliseconds)
    : server_(server) {
  const std::string tag = mlflow_name(our_id);  // which has no quotes
  const json::Value found =
      list_member(server.post("runs/search",
                              json::Object{{"experiment_ids", json::Array{experiment}},
                                           {"filter", concat("tags.`", kIdTag, "` = '", tag, '\'')},
                                           {"max_results", 1}}),
                  "runs");
  const json::Value run =
      !found.empty()
          ? found.front()
          : json::member(
                server.post("runs/create",
                            json::Object{{"experiment_id", experiment},
                                         {"run_name", name},
                                         {"start_time", start_milliseconds},
                                         {"tags", json::Array{key_and_value(kIdTag, tag)}}}),
                "run");
  const json::Value& info = json::member(run, "info");
  id_ = json::member(info, "run_id").get<std::string>();
  status_ = json::member(info, "status").get<std::string>();
  start_milliseconds_ = std::llround(number_member(info, "start_time"));
  end_milliseconds_ = std::llround(number_member(info, "end_time"));
  const json::Value data = run.value("data", json::Value::object());
  params_ = texts_member(data, "params");
  tags_ = texts_member(data, "tags");
  for (const json::Value& metric : list_member(data, "metrics")) {
    last_points_[json::member(metric, "key").get<std::string>()] = {
        std::llround(number_member(metric, "step")),
        std::llround(number_member(metric, "timestamp")), number_member(metric, "value")};
  }
}

void MlflowRun::describe(const Texts& params, const Texts& latest, Texts tags) {
  Texts unsent = fit_for_mlflow(params);
  std::erase_if(unsent, [&](const auto& param) { return params_.contains(param.first); });
  send_texts("params", unsent, params_);
  for (const auto& [name, first_text] : params) {
    const std::string tag = "xlaunch.latest." + name;
    const std::string text = latest.contains(name) ? latest.at(name) : "";
    if (mlflow_text(text) != params_.at(mlflow_name(name)) || tags_.contains(mlflow_name(tag)))
      tags[tag] = text;
  }
  unsent = fit_for_mlflow(tags);
  std::erase_if(unsent, [&](const auto& tag) {
    return tags_.contains(tag.first) && tags_.at(tag.first) == tag.second;
  });
  send_texts("tags", unsent, tags_);
}

void MlflowRun::send_texts(const char* kind, const Texts& texts, Texts& sent) {
  for (auto text = texts.begin(); text != texts.end();) {
    json::Array batch;
    for (; text != texts.end() && batch.size() < kMostTexts; ++text) {
      batch.push_back(key_and_value(text->first, text->second));
      sent[text->first] = text->second;
    }
    server_.post("runs/log-batch", json::Object{{"run_id", id_}, {kind, batch}});
  }
}

void MlflowRun::set_state(RunState state, std::optional<std::int64_t> end_milliseconds) {
  const std::int64_t end = end_milliseconds.value_or(end_milliseconds_);
  if (status_ == status_name(state) && end == end_milliseconds_) return;
  status_ = status_name(state);
  end_milliseconds_ = end;
  json::Object update{{"run_id", id_}, {"status", status_}};
  if (end_milliseconds) update["end_time"] = end;
  server_.post("runs/update", update);
}

const MlflowRun::Point* MlflowRun::last_point(const std::string& key) const {
  const auto found = last_points_.find(key);
  return found == last_points_.end() ? nullptr : &found->second;
}

std::int64_t MlflowRun::last_milliseconds() const {
  std::int64_t last = start_milliseconds_;
  for (const auto& [key, point] : last_points_) last = std::max(last, point.milliseconds);
  return last;
}

void MlflowRun::add_point(const std::string& key, Point point) {
  Point& last = last_points_[key];
  // MLflow sorts a curve by time, and the next host's clock may be behind.
  point.milliseconds = std::max(point.milliseconds, last.milliseconds);
  last = point;
  unsent_.emplace_back(json::Object{{"key", key},
                                    {"step", point.step},
                                    {"timestamp", point.milliseconds},
                                    {"value", proto_number(point.value)}});
  unsent_bytes_ += key.size();
  if (unsent_.size() == kMostPoints || unsent_bytes_ >= kMostKeyBytes) flush();
}

void MlflowRun::flush() {
  if (unsent_.empty()) return;
  unsent_bytes_ = 0;
  server_.post("runs/log-batch",
               json::Object{{"run_id", id_}, {"metrics", std::exchange(unsent_, {})}});
}

}  // namespace xlaunch::track
