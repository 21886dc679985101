#pragma once

#include <string>

// The terminal's last line, where a progress bar is drawn through standard error. It is erased
// before anything is written to std::cout, std::cerr or std::clog.
namespace xlaunch::detail {

void draw_terminal_line(const std::string& text);
/// Draws it for good, and moves on to the next line.
void end_terminal_line(const std::string& text);

}  // namespace xlaunch::detail
