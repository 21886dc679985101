#include "lib/base/json/write.h"

#include <array>
#include <charconv>
#include <cmath>

#include "lib/base/text.h"
#include "lib/base/utf8.h"

namespace xlaunch::json {
namespace {

void append_double(std::string& out, double number) {
  if (!std::isfinite(number)) throw Error(concat("JSON cannot hold the number ", number));
  const bool is_plain = number == 0 || (std::abs(number) >= 1e-4 && std::abs(number) < 1e15);
  const auto format = is_plain ? std::chars_format::fixed : std::chars_format::scientific;
  std::array<char, 32> digits{};
  out.append(digits.data(),
             std::to_chars(digits.data(), digits.data() + digits.size(), number, format).ptr);
  if (is_plain && number == std::floor(number)) out += ".0";  // or it comes back as an integer
}

void append_string(std::string& out, const std::string& text) {
  if (!is_utf8(text)) throw Error(quote(repair_utf8(text)) + " is not UTF-8; rename it");
  constexpr std::string_view kSpecial = "\"\\\b\f\n\r\t";
  constexpr std::string_view kLetters = "\"\\bfnrt";
  constexpr std::string_view kHexDigits = "0123456789abcdef";
  out += '"';
  for (const char c : text) {
    if (const std::size_t index = kSpecial.find(c); index != std::string_view::npos) {
      out += {'\\', kLetters[index]};
    } else if (const auto byte = static_cast<unsigned char>(c); byte < ' ') {
      out += {'\\', 'u', '0', '0', kHexDigits[byte / 16], kHexDigits[byte % 16]};
    } else {
      out += c;
    }
  }
  out += '"';
}

void append(std::string& out, const Value& value);

void append_array(std::string& out, const Array& items) {
  out += '[';
  const char* before = "";
  for (const Value& item : items) {
    out += std::exchange(before, ",");
    append(out, item);
  }
  out += ']';
}

void append_object(std::string& out, const Object& members) {
  out += '{';
  const char* before = "";
  for (const auto& [key, item] : members) {
    out += std::exchange(before, ",");
    append_string(out, key);
    out += ':';
    append(out, item);
  }
  out += '}';
}

void append(std::string& out, const Value& value) {
  if (const auto* flag = value.get_if<bool>()) {
    out += *flag ? "true" : "false";
  } else if (const auto* small = value.get_if<std::int64_t>()) {
    out += std::to_string(*small);
  } else if (const auto* big = value.get_if<std::uint64_t>()) {
    out += std::to_string(*big);
  } else if (const auto* number = value.get_if<double>()) {
    append_double(out, *number);
  } else if (const auto* text = value.get_if<std::string>()) {
    append_string(out, *text);
  } else if (const auto* items = value.get_if<Array>()) {
    append_array(out, *items);
  } else if (const auto* members = value.get_if<Object>()) {
    append_object(out, *members);
  } else {
    out += "null";
  }
}

}  // namespace

std::string write(const Value& value) {
  std::string out;
  append(out, value);
  return out;
}

}  // namespace xlaunch::json
