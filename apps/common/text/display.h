#pragma once

#include <string>
#include <string_view>
#include <vector>

// Users' text on a terminal or in a picture.
namespace xlaunch {

/// Spells out what a terminal would obey or XML would refuse: control characters and those that
/// reorder text as \u001b, and bytes that are not UTF-8 as \xff. A line of JSON keeps its meaning.
std::string printable(std::string_view text);

/// In a terminal's columns.
std::size_t display_width(std::string_view text);

/// At most that wide, with "…" for its end.
std::string clipped(std::string_view text, std::size_t width);
/// The same with "…" for its middle, as names tend to differ at either end.
std::string abridged(std::string_view text, std::size_t width);

/// Printable lines with their cells in columns. `alignments` has a '>' for each column that is
/// flush right.
std::string aligned_table(std::vector<std::vector<std::string>> rows, std::string_view alignments);

}  // namespace xlaunch
