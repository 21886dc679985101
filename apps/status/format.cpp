#include "apps/status/format.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <iomanip>

#include "lib/base/text.h"

namespace xlaunch::status {
namespace {

constexpr double kSpikeFactor = 3;  // times the usual spread of a column

std::string with_digits(double value, int digits) {
  return concat(std::setprecision(digits), value);
}

/// Halved, so that it cannot overflow.
double half_distance(double low, double high) { return high / 2 - low / 2; }

double usual_spread(const std::vector<Series::Bucket>& columns) {
  std::vector<double> spreads;
  for (const Series::Bucket& column : columns) {
    if (column.finite > 0) spreads.push_back(half_distance(column.min, column.max));
  }
  std::ranges::sort(spreads);
  return spreads.empty() ? 0 : spreads[spreads.size() / 2];
}

}  // namespace

std::string_view state_name(RunState state) {
  switch (state) {
    case RunState::kRunning:
      return "running";
    case RunState::kFinished:
      return "finished";
    case RunState::kFailed:
      return "failed";
    case RunState::kStopped:
      break;
  }
  return "stopped";
}

std::string format_value(double value) {
  if (std::isnan(value)) return "NaN";
  return with_digits(value, std::abs(value) < 1e12 && value == std::trunc(value) ? 12 : 5);
}

std::string format_duration(double seconds) {
  constexpr double kLongest = 999 * 86400;
  if (seconds > kLongest) return "over 999d";
  const long long total = std::llround(std::max(seconds, 0.0));
  const auto padded = [](long long part) { return concat(std::setfill('0'), std::setw(2), part); };
  if (total < 60) return concat(total, 's');
  if (total < 3600) return concat(total / 60, "m ", padded(total % 60), 's');
  if (total < 86400) return concat(total / 3600, "h ", padded(total / 60 % 60), 'm');
  return concat(total / 86400, "d ", total / 3600 % 24, 'h');
}

std::string format_rate(double steps_per_second) {
  const bool is_slow = steps_per_second < 1;
  const double shown = is_slow ? 1 / steps_per_second : steps_per_second;
  return concat(shown < 100 ? with_digits(shown, 3) : format_value(std::round(shown)),
                is_slow ? " s/step" : " steps/s");
}

std::string sparkline(const Series& series, std::size_t width) {
  constexpr std::array kBars = {"▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
  const std::vector<Series::Bucket>& buckets = series.buckets();
  std::vector<Series::Bucket> columns(std::min(width, buckets.size()));
  for (std::size_t index = 0; index < buckets.size(); ++index)
    columns[index * columns.size() / buckets.size()].merge(buckets[index]);

  const double usual = usual_spread(columns);
  Series::Bucket shown;
  for (Series::Bucket& column : columns) {
    if (column.finite == 0) continue;
    if (half_distance(column.min, column.max) / kSpikeFactor > usual) {
      const bool is_up =
          half_distance(column.mean, column.max) >= half_distance(column.min, column.mean);
      column.mean = is_up ? column.max : column.min;
    }
    shown.min = std::min(shown.min, column.mean);
    shown.max = std::max(shown.max, column.mean);
  }
  const double range = half_distance(shown.min, shown.max);
  std::string curve;
  for (const Series::Bucket& column : columns) {
    if (column.finite < column.count) {
      curve += '!';
    } else {
      const double height = range > 0 ? half_distance(shown.min, column.mean) / range : 0.4;
      curve += kBars.at(std::lround(height * (kBars.size() - 1)));
    }
  }
  return curve;
}

}  // namespace xlaunch::status
