#include "apps/status/plot.h"

#include <algorithm>
#include <array>

#include "apps/status/panel.h"
#include "apps/status/svg.h"

namespace xlaunch::status {
namespace {

// Okabe and Ito's, without their yellow and black, each of which is lost on one background.
constexpr std::array kColours = {"#0072b2", "#e69f00", "#009e73", "#cc79a7",
                                 "#56b4e9", "#d55e00", "#888888"};
constexpr std::array kDashes = {"none", "7 4", "1 4", "9 4 1 4"};

constexpr std::string_view kStyle = R"(<style>
text{font:12px sans-serif;fill:#57606a;white-space:pre}
.name{font-size:14px;font-weight:bold}.name,.run{fill:#1f2328}
.step{text-anchor:middle}.value{text-anchor:end}
.page{fill:#fff}.grid{stroke:#e6e8eb}.axis{stroke:#8c959f}
.grid,.axis,.line,.crosses{fill:none}
.line,.dots,.band{stroke-linejoin:round;stroke-linecap:round}
.line,.crosses{stroke-width:1.6}.dots{stroke-width:6}
.band{fill-opacity:.18;stroke-opacity:.4;stroke-width:.8}
.band,.dots,.crosses{stroke-dasharray:none}
@media (prefers-color-scheme:dark){
text{fill:#9ea7b3}.name,.run{fill:#e6edf3}.page{fill:#0d1117}.grid{stroke:#262c36}
.band{fill-opacity:.3;stroke-opacity:.65}}
</style>
)";

constexpr double kLegendMargin = 20;
constexpr double kLegendRow = 20;

std::string attributes_of(std::size_t run) {
  const char* colour = kColours.at(run % kColours.size());
  return concat("stroke='", colour, "' fill='", colour, "' stroke-dasharray='",
                kDashes.at(run / kColours.size() % kDashes.size()), "'");
}

/// Returns its height.
double draw_legend(const std::vector<const Run*>& runs, double width, std::string& elements) {
  constexpr double kKeyWidth = 34;
  const double room = width - 2 * kLegendMargin;
  const auto most_letters = static_cast<std::size_t>((room - kKeyWidth) / kLetterWidth);
  std::size_t letters = 0;
  for (const Run* run : runs) letters = std::max(letters, display_width(printable(run->name)));
  const double entry = kKeyWidth + kLetterWidth * static_cast<double>(letters) + 16;
  const auto columns = std::max<std::size_t>(1, static_cast<std::size_t>(room / entry));
  double y = 4;
  for (std::size_t index = 0; index < runs.size(); ++index) {
    if (index % columns == 0) y += kLegendRow;
    const double x = kLegendMargin + entry * static_cast<double>(index % columns);
    elements += concat("<g ", attributes_of(index), '>',
                       svg::path("line", concat('M', svg::point(x, y - 4), "h27")), "</g>",
                       svg::text("run", x + kKeyWidth, y, runs[index]->name, most_letters));
  }
  return y + 4;
}

std::pair<std::int64_t, std::int64_t> range_of_steps(const std::vector<const Run*>& runs) {
  std::pair<std::int64_t, std::int64_t> range = {INT64_MAX, INT64_MIN};
  for (const Run* run : runs) {
    for (const Metric& metric : run->metrics) {
      for (const Series::Bucket& bucket : metric.series->buckets()) {
        range = {std::min({range.first, bucket.first_step, bucket.last_step}),
                 std::max({range.second, bucket.first_step, bucket.last_step})};
      }
    }
  }
  return range;
}

}  // namespace

std::string as_svg(const Overview& overview) {
  std::vector<const Run*> runs;
  for (const Run& run : overview.runs) {
    if (!run.metrics.empty()) runs.push_back(&run);
  }
  const std::vector<std::string>& names = overview.metric_names;
  const std::size_t columns = std::clamp<std::size_t>(names.size(), 1, names.size() > 4 ? 3 : 2);
  const std::size_t panel_width = columns == 1 ? 720 : 440;
  const auto width = static_cast<double>(columns * panel_width);
  std::string elements;
  double height = draw_legend(runs, width, elements);
  const auto steps = range_of_steps(runs);
  for (std::size_t index = 0; index < names.size(); ++index) {
    std::vector<Curve> curves;
    for (std::size_t run = 0; run < runs.size(); ++run) {
      if (const Series* series = runs[run]->series(names[index]))
        curves.push_back({series, attributes_of(run)});
    }
    if (index % columns == 0) height += kPanelHeight;
    elements += concat(
        "<g transform='translate(",
        svg::point(static_cast<double>(index % columns * panel_width), height - kPanelHeight),
        ")'>\n", draw_panel(names[index], curves, steps, static_cast<double>(panel_width)),
        "</g>\n");
  }
  if (names.empty()) {
    elements += svg::text("run", kLegendMargin, 34, "No metric has been logged.");
    height = 60;
  }
  const std::string size =
      concat("width='", svg::number(width), "' height='", svg::number(height), "'");
  return concat("<svg xmlns='http://www.w3.org/2000/svg' ", size, " viewBox='0 0 ",
                svg::number(width), ' ', svg::number(height), "'>\n", kStyle, "<rect class='page' ",
                size, " rx='6'/>\n", elements, "</svg>\n");
}

}  // namespace xlaunch::status
