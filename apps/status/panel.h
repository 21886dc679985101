#pragma once

#include <string>
#include <vector>

#include "apps/status/series.h"

namespace xlaunch::status {

inline constexpr int kPanelHeight = 300;
inline constexpr double kLetterWidth = 7.4;  // a generous mean, as the font is the viewer's

struct Curve {
  const Series* series;
  std::string attributes;  // its colour and dashes
};

/// The SVG elements of one metric's curves and axes. All panels span the same `steps`.
std::string draw_panel(std::string_view metric, const std::vector<Curve>& curves,
                       std::pair<std::int64_t, std::int64_t> steps, double width);

}  // namespace xlaunch::status
