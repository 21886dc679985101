#pragma once

#include <string>
#include <string_view>

namespace xlaunch {

/// The length of the character that opens the text. It is 0 if there is none, or it is cut short,
/// overlong, a surrogate or beyond U+10FFFF.
std::size_t utf8_length(std::string_view text);
bool is_utf8(std::string_view text);
/// With U+FFFD for each byte that is part of no character.
std::string repair_utf8(std::string_view text);
void append_utf8(std::string& text, char32_t code_point);

}  // namespace xlaunch
