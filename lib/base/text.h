#pragma once

#include <charconv>
#include <cstdint>
#include <optional>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

namespace xlaunch {

template <typename... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

template <typename Range>
std::string join(const Range& items, std::string_view separator) {
  std::ostringstream text;
  std::string_view before;
  for (const auto& item : items) {
    text << before << item;
    before = separator;
  }
  return text.str();
}

inline bool is_control(char c) { return static_cast<unsigned char>(c) < ' ' || c == '\x7f'; }

std::string_view trim(std::string_view text);
std::string to_lower(std::string_view text);

/// The trimmed pieces between separators; none for an empty text.
std::vector<std::string> split(std::string_view text, char separator);

/// The shortest text that reads back as the same number.
std::string in_full(double number, std::optional<std::chars_format> format = {});

/// The text in double quotes, shortened and with control characters escaped, for a message.
std::string quote(std::string_view text);

/// Nothing unless the whole text is the number.
std::optional<std::int64_t> parse_integer(std::string_view text);
std::optional<double> parse_number(std::string_view text);

/// The index of the nearest candidate, if it is within a few typing slips of the word.
std::optional<std::size_t> nearest_word(std::string_view word,
                                        const std::vector<std::string>& candidates);

/// `; did you mean "x"?` for the nearest candidate, or an empty string when none is near.
std::string did_you_mean(std::string_view word, const std::vector<std::string>& candidates);

/// The system's description of an errno value.
std::string error_text(int error_number);

}  // namespace xlaunch
