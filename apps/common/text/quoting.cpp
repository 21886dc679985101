#include "apps/common/text/quoting.h"

#include <algorithm>
#include <array>
#include <boost/algorithm/string/replace.hpp>
#include <cstdio>

#include "lib/base/text.h"

namespace xlaunch {

std::string escape_bytes(std::string_view text, bool (*needs_escape)(char), const char* format) {
  std::string escaped;
  for (const char c : text) {
    if (std::array<char, 8> code{}; needs_escape(c)) {
      escaped.append(code.data(), std::snprintf(code.data(), code.size(), format, c & 0xFF));
    } else {
      escaped += c;
    }
  }
  return escaped;
}

std::string in_single_quotes(std::string_view text) {
  return concat('\'', boost::replace_all_copy(std::string(text), "'", "'\\''"), '\'');
}

std::string shell_word(std::string_view word) {
  constexpr std::string_view kPlain =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=.,:/@%";
  const bool is_plain = !word.empty() && word.find_first_not_of(kPlain) == std::string_view::npos;
  return is_plain ? std::string(word) : in_single_quotes(word);
}

std::string shell_words(std::vector<std::string> words) {
  std::ranges::transform(words, words.begin(), shell_word);
  return join(words, " ");
}

std::string bash_word(std::string_view word) {
  if (std::ranges::none_of(word, is_control)) return shell_word(word);
  const auto is_special = [](char c) { return is_control(c) || c == '\'' || c == '\\'; };
  return concat("$'", escape_bytes(word, is_special, "\\x%02x"), '\'');
}

std::string bash_words(std::vector<std::string> words) {
  std::ranges::transform(words, words.begin(), bash_word);
  return join(words, " ");
}

}  // namespace xlaunch
