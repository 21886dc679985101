#include "apps/status/panel.h"

#include <algorithm>
#include <ranges>
#include <span>

#include "apps/status/axis.h"
#include "apps/status/svg.h"

namespace xlaunch::status {
namespace {

using Buckets = std::span<const Series::Bucket>;

constexpr double kTop = 40;
constexpr double kBottom = kPanelHeight - 42;
constexpr double kRightMargin = 22;
constexpr std::size_t kMostDots = 30;

/// Logarithmic if a linear one would press most values against its foot.
Axis value_axis(const std::vector<Curve>& curves, const Series::Bucket& all) {
  if (all.finite == 0) return Axis::linear(0, 0);
  std::size_t low = 0;
  std::size_t count = 0;
  for (const Curve& curve : curves) {
    for (const Series::Bucket& bucket : curve.series->buckets()) {
      count += bucket.finite > 0 ? 1 : 0;
      low += bucket.finite > 0 && bucket.mean < all.max / 30 ? 1 : 0;
    }
  }
  const bool is_wide = all.min > 0 && all.min < all.max / 100 && 2 * low > count;
  return is_wide ? Axis::logarithmic(all.min, all.max) : Axis::linear(all.min, all.max);
}

/// A line breaks where there is no finite value, and where the steps go back.
std::vector<Buckets> unbroken_parts(const Series& series) {
  std::vector<Buckets> parts;
  const Series::Bucket* previous = nullptr;
  for (const Series::Bucket& bucket : series.buckets()) {
    if (bucket.finite > 0) {
      if (previous == nullptr || previous->finite == 0 ||
          bucket.middle_step() < previous->middle_step()) {
        parts.emplace_back(&bucket, 1);
      } else {
        parts.back() = Buckets(parts.back().data(), parts.back().size() + 1);
      }
    }
    previous = &bucket;
  }
  return parts;
}

class Frame {
 public:
  Frame(Axis steps, Axis values, double right)
      : steps_(std::move(steps)), values_(std::move(values)), right_(right) {
    for (const Axis::Tick& tick : values_.ticks())
      left_ = std::max(left_, 14 + kLetterWidth * static_cast<double>(tick.label.size()));
  }

  [[nodiscard]] double left() const { return left_; }
  [[nodiscard]] bool is_logarithmic() const { return values_.is_logarithmic(); }

  [[nodiscard]] std::string axes(bool has_values) const {
    std::string grid;
    std::string labels;
    for (const auto& [position, label] : steps_.ticks()) {
      grid += concat('M', svg::point(x_at(position), kTop), 'V', kBottom + 4);
      labels += svg::text("step", x_at(position), kBottom + 18, label);
    }
    for (const auto& [position, label] : values_.ticks()) {
      if (!has_values) break;
      grid += concat('M', svg::point(left_ - 4, y_at(position)), 'H', right_);
      labels += svg::text("value", left_ - 8, y_at(position) + 4, label);
    }
    return concat(
        svg::path("grid", grid),
        svg::path("axis", concat('M', svg::point(left_, kTop), 'V', kBottom, 'H', right_)), labels,
        svg::text("step", x_at(0.5), kBottom + 34, "step"));
  }

  /// From the lowest to the highest value of each bucket.
  [[nodiscard]] std::string band(const Series& series) const {
    if (!series.is_thinned()) return "";
    std::string data;
    for (const Buckets part : unbroken_parts(series)) {
      data += 'M';
      for (const Series::Bucket& bucket : part) data += at(bucket, bucket.max) + ' ';
      for (const Series::Bucket& bucket : part | std::views::reverse)
        data += at(bucket, bucket.min) + ' ';
      data += 'Z';
    }
    return svg::path("band", data);
  }

  [[nodiscard]] std::string line(const Series& series) const {
    std::string line;
    std::string dots;
    for (const Buckets part : unbroken_parts(series)) {
      if (part.size() > 1) line += 'M';
      for (const Series::Bucket& bucket : part) {
        if (part.size() > 1) line += at(bucket, bucket.mean) + ' ';
        if (part.size() == 1 || series.buckets().size() <= kMostDots)
          dots += concat('M', at(bucket, bucket.mean), "h.01");
      }
    }
    std::string crosses;
    double last_cross = 0;
    for (const Series::Bucket& bucket : series.buckets()) {
      const double x = x_at(steps_.position(bucket.middle_step()));
      if (bucket.finite == bucket.count || std::abs(x - last_cross) < 8) continue;
      crosses += concat('M', svg::point(x - 3, kTop - 7), "l6,6m0,-6l-6,6");
      last_cross = x;
    }
    return svg::path("line", line) + svg::path("dots", dots) + svg::path("crosses", crosses);
  }

 private:
  [[nodiscard]] double x_at(double position) const { return left_ + position * (right_ - left_); }
  static double y_at(double position) { return kBottom - position * (kBottom - kTop); }

  [[nodiscard]] std::string at(const Series::Bucket& bucket, double value) const {
    return svg::point(x_at(steps_.position(bucket.middle_step())), y_at(values_.position(value)));
  }

  Axis steps_;
  Axis values_;
  double right_;
  double left_ = 58;
};

}  // namespace

std::string draw_panel(std::string_view metric, const std::vector<Curve>& curves,
                       std::pair<std::int64_t, std::int64_t> steps, double width) {
  const double right = width - kRightMargin;
  Series::Bucket all;
  for (const Curve& curve : curves) all.merge(curve.series->whole());
  const Frame frame(
      Axis::of_steps(static_cast<long double>(steps.first), static_cast<long double>(steps.second)),
      value_axis(curves, all), right);

  std::vector<std::string> remarks;
  if (frame.is_logarithmic()) remarks.emplace_back("log scale");
  if (all.finite < all.count) remarks.emplace_back("× not finite");
  const std::string remark = join(remarks, ", ");
  const auto letters = static_cast<std::size_t>((right - frame.left()) / kLetterWidth);
  std::string elements =
      svg::text("name", frame.left(), 24, metric, (letters - remark.size()) * 5 / 6);
  if (!remark.empty()) elements += svg::text("value", right, 24, remark);
  if (std::ranges::any_of(curves, &Series::is_thinned, &Curve::series))
    elements += svg::text("value", right, kBottom + 34, "mean and range");
  elements += frame.axes(all.finite > 0);
  // No run's band covers another's line.
  for (const auto draw : {&Frame::band, &Frame::line}) {
    for (const Curve& curve : curves) {
      if (const std::string paths = (frame.*draw)(*curve.series); !paths.empty())
        elements += concat("<g ", curve.attributes, ">\n", paths, "</g>\n");
    }
  }
  return elements;
}

}  // namespace xlaunch::status
