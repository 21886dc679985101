#pragma once

#include <string>
#include <string_view>

namespace xlaunch {

bool is_utf8(std::string_view text);
/// Replaces each invalid sequence of bytes with U+FFFD.
std::string repair_utf8(std::string_view text);

}  // namespace xlaunch
