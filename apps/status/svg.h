#pragma once

#include <cmath>
#include <string>

#include "apps/common/text/display.h"
#include "apps/common/text/quoting.h"
#include "lib/base/text.h"

namespace xlaunch::status::svg {

inline std::string escaped(std::string_view text) {
  return escape_bytes(
      printable(text), [](char c) { return c == '<' || c == '>' || c == '&'; }, "&#%d;");
}

inline std::string number(double pixels) {
  return in_full(std::round(pixels * 10) / 10, std::chars_format::fixed);
}

inline std::string point(double x, double y) { return number(x) + ',' + number(y); }

/// A text that is wider than `width` letters is abridged, and shown whole under the pointer.
inline std::string text(std::string_view classes, double x, double y, std::string_view content,
                        std::size_t width = 100) {
  const std::string whole = printable(content);
  const std::string shown = abridged(whole, width);
  const std::string element = concat("<text class='", classes, "' x='", number(x), "' y='",
                                     number(y), "'>", escaped(shown), "</text>");
  if (shown == whole) return element + '\n';
  return concat("<g><title>", escaped(whole), "</title>", element, "</g>\n");
}

inline std::string path(std::string_view classes, std::string_view data) {
  return data.empty() ? "" : concat("<path class='", classes, "' d='", data, "'/>\n");
}

}  // namespace xlaunch::status::svg
