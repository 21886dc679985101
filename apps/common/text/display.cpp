#include "apps/common/text/display.h"

#include <algorithm>
#include <array>
#include <boost/nowide/utf/utf.hpp>
#include <iomanip>
#include <span>

#include "lib/base/text.h"

namespace xlaunch {
namespace {

namespace utf = boost::nowide::utf;
using CodeRange = std::pair<utf::code_point, utf::code_point>;

constexpr auto kUnprintable = std::to_array<CodeRange>({{0x0, 0x1F},
                                                        {0x7F, 0x9F},
                                                        {0x61C, 0x61C},
                                                        {0x200E, 0x200F},
                                                        {0x2028, 0x202E},
                                                        {0x2066, 0x206F},
                                                        {0xFEFF, 0xFEFF},
                                                        {0xFFF9, 0xFFFB},
                                                        {0xFFFE, 0xFFFF}});
// The common blocks only. wcwidth would need a UTF-8 locale, which many nodes lack.
constexpr auto kZeroWidth = std::to_array<CodeRange>(
    {{0x300, 0x36F}, {0x200B, 0x200D}, {0x20D0, 0x20FF}, {0xFE00, 0xFE0F}});
constexpr auto kDoubleWidth = std::to_array<CodeRange>({{0x1100, 0x115F},
                                                        {0x2E80, 0xA4CF},
                                                        {0xAC00, 0xD7A3},
                                                        {0xF900, 0xFAFF},
                                                        {0xFE30, 0xFE6F},
                                                        {0xFF00, 0xFF60},
                                                        {0xFFE0, 0xFFE6},
                                                        {0x1F300, 0x1FAFF},
                                                        {0x20000, 0x3FFFD}});

bool is_among(std::span<const CodeRange> ranges, utf::code_point code) {
  return std::ranges::any_of(
      ranges, [&](const CodeRange& range) { return range.first <= code && code <= range.second; });
}

struct Character {
  std::string_view bytes;
  utf::code_point code;  // utf::illegal for a stray byte

  [[nodiscard]] std::size_t width() const {
    if (is_among(kZeroWidth, code)) return 0;
    return is_among(kDoubleWidth, code) ? 2 : 1;
  }
};

Character take_character(std::string_view& text) {
  const char* end = text.begin();
  const utf::code_point code = utf::utf_traits<char>::decode(end, text.end());
  const Character first = code == utf::illegal || code == utf::incomplete
                              ? Character{text.substr(0, 1), utf::illegal}
                              : Character{{text.begin(), end}, code};
  text.remove_prefix(first.bytes.size());
  return first;
}

/// The longest start that fits.
std::string_view start_within(std::string_view text, std::size_t width) {
  std::size_t bytes = 0;
  for (std::string_view rest = text; !rest.empty();) {
    const Character next = take_character(rest);
    if (next.width() > width) break;
    width -= next.width();
    bytes += next.bytes.size();
  }
  return text.substr(0, bytes);
}

}  // namespace

std::string printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const auto [bytes, code] = take_character(text);
    if (code == utf::illegal) {
      result += concat("\\x", std::hex, bytes.front() & 0xFF);
    } else if (is_among(kUnprintable, code)) {
      result += concat("\\u", std::hex, std::setfill('0'), std::setw(4), code);
    } else {
      result += bytes;
    }
  }
  return result;
}

std::size_t display_width(std::string_view text) {
  std::size_t width = 0;
  while (!text.empty()) width += take_character(text).width();
  return width;
}

std::string clipped(std::string_view text, std::size_t width) {
  if (display_width(text) <= width) return std::string(text);
  return concat(start_within(text, width - 1), "…");
}

std::string abridged(std::string_view text, std::size_t width) {
  std::size_t rest = display_width(text);
  if (rest <= width) return std::string(text);
  const std::string_view start = start_within(text, (width - 1) / 2);
  while (rest > width / 2) rest -= take_character(text).width();
  return concat(start, "…", text);
}

std::string aligned_table(std::vector<std::vector<std::string>> rows, std::string_view alignments) {
  std::vector<std::size_t> widths;
  for (auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t column = 0; column < row.size(); ++column) {
      row[column] = printable(row[column]);
      widths[column] = std::max(widths[column], display_width(row[column]));
    }
  }
  std::string table;
  for (auto& row : rows) {
    for (std::size_t column = 0; column < row.size(); ++column) {
      std::string& cell = row[column];
      const bool is_flush_right = column < alignments.size() && alignments[column] == '>';
      cell.insert(is_flush_right ? 0 : cell.size(), widths[column] - display_width(cell), ' ');
    }
    const std::string line = join(row, "  ");
    table += line.substr(0, line.find_last_not_of(' ') + 1) + '\n';
  }
  return table;
}

}  // namespace xlaunch
