#include "runtime/track/metric_log.h"

#include <algorithm>
#include <cstring>
#include <map>

#include "lib/text.h"

namespace xlaunch::detail {
namespace {

/// Followed by the name.
struct PackedValue {
  std::int64_t step;
  double value;
  double weight;
  std::size_t name_length;
};

/// A weighted mean that returns equal values exactly, so that a count stays a whole number.
struct Mean {
  void add(double next, double next_weight) {
    const bool is_first = weight == 0;
    weight += next_weight;
    if (is_first || next == value) {
      value = next;
    } else {
      value = (value * (weight - next_weight) + next * next_weight) / weight;
    }
  }

  std::string name;
  double value = 0;
  double weight = 0;
};

}  // namespace

void MetricLog::open(const std::filesystem::path& folder, const LogOptions& options) {
  flush("open_log");
  is_open_ = true;
  sinks_.clear();
  if (world_->rank() != 0) return;
  std::filesystem::create_directories(folder);
  sinks_.push_back(open_json_lines(folder / "metrics.jsonl"));
  if (options.tensorboard) sinks_.push_back(open_tensorboard(folder));
  if (options.progress) sinks_.push_back(open_progress(options.total_updates));
}

void MetricLog::add(const std::vector<Metric>& metrics, double weight) {
  if (!is_open_) throw std::logic_error("call runtime.open_log(folder) on every rank before log()");
  for (const Metric& metric : metrics) {
    const auto* tensor = std::get_if<at::Tensor>(&metric.value);
    if (metric.name == "step")
      throw std::invalid_argument("the log writes \"step\" itself; use another name");
    if (tensor != nullptr && tensor->defined() && tensor->numel() != 1) {
      throw std::invalid_argument(
          concat("the metric ", quote(metric.name), " must be one number, not ", tensor->sizes()));
    }
    // An undefined tensor is the norm of an update that is not yet due.
    if (weight == 0 || (tensor != nullptr && !tensor->defined())) continue;
    entries_.push_back(
        {step_, metric.name,
         tensor == nullptr ? LateNumber(std::get<double>(metric.value)) : LateNumber(*tensor),
         weight});
  }
}

std::string MetricLog::take_before(std::int64_t step) {
  std::string packed;
  const auto end =
      std::ranges::find_if(entries_, [&](const Entry& entry) { return entry.step >= step; });
  for (auto entry = entries_.begin(); entry != end; ++entry) {
    const PackedValue value{entry->step, entry->value.read(), entry->weight, entry->name.size()};
    packed.append(reinterpret_cast<const char*>(&value), sizeof value).append(entry->name);
  }
  entries_.erase(entries_.begin(), end);
  return packed;
}

void MetricLog::write(const std::vector<std::string>& packed) {
  if (sinks_.empty()) return;
  std::map<std::int64_t, std::vector<Mean>> steps;
  for (std::string_view rest : packed) {
    while (!rest.empty()) {
      PackedValue value{};
      std::memcpy(&value, rest.data(), sizeof value);
      const std::string_view name = rest.substr(sizeof value, value.name_length);
      rest.remove_prefix(sizeof value + value.name_length);
      auto& means = steps[value.step];
      auto mean = std::ranges::find(means, name, &Mean::name);
      if (mean == means.end()) mean = means.insert(mean, {std::string(name)});
      mean->add(value.value, value.weight);
    }
  }
  for (const auto& [step, means] : steps) {
    Line line{.step = step};
    for (const Mean& mean : means) line.values.emplace_back(mean.name, mean.value);
    for (const auto& sink : sinks_) sink->write(line);
  }
}

void MetricLog::flush(std::string_view action) {
  write(world_->gather_texts(action, take_before(INT64_MAX)));
}

void MetricLog::clear_progress() {
  for (const auto& sink : sinks_) sink->make_way();
}

}  // namespace xlaunch::detail
