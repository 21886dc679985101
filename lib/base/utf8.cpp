#include "lib/base/utf8.h"

#include <array>
#include <bit>

namespace xlaunch {
namespace {

/// The first code point that takes 2, 3 and 4 bytes.
constexpr std::array<char32_t, 3> kFirstOfLength = {0x80, 0x800, 0x10000};

}  // namespace

std::size_t utf8_length(std::string_view text) {
  if (text.empty()) return 0;
  const auto lead = static_cast<unsigned char>(text.front());
  const std::size_t length = std::countl_one(lead);
  if (length == 0) return 1;
  if (length == 1 || length > 4 || length > text.size()) return 0;
  char32_t code_point = lead & (0x7fU >> length);
  for (const unsigned char byte : text.substr(1, length - 1)) {
    if (std::countl_one(byte) != 1) return 0;
    code_point = code_point << 6U | (byte & 0x3fU);
  }
  const bool is_overlong = code_point < kFirstOfLength.at(length - 2);
  const bool is_surrogate = code_point >= 0xd800 && code_point <= 0xdfff;
  return is_overlong || is_surrogate || code_point > 0x10ffff ? 0 : length;
}

bool is_utf8(std::string_view text) {
  while (const std::size_t length = utf8_length(text)) text.remove_prefix(length);
  return text.empty();
}

std::string repair_utf8(std::string_view text) {
  std::string repaired;
  while (!text.empty()) {
    const std::size_t length = utf8_length(text);
    repaired += length == 0 ? "\xef\xbf\xbd" : text.substr(0, length);
    text.remove_prefix(length == 0 ? 1 : length);
  }
  return repaired;
}

void append_utf8(std::string& text, char32_t code_point) {
  unsigned following = 0;
  for (const char32_t first : kFirstOfLength) following += code_point >= first ? 1 : 0;
  constexpr std::array<char32_t, 4> kLeads = {0, 0xc0, 0xe0, 0xf0};
  text += static_cast<char>(kLeads.at(following) | code_point >> (6 * following));
  while (following-- > 0)
    text += static_cast<char>(0x80U | (code_point >> (6 * following) & 0x3fU));
}

}  // namespace xlaunch
