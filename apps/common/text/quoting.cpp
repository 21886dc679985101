#include "apps/common/text/quoting.h"

#include <algorithm>
#include <iomanip>

#include "lib/base/text.h"

namespace xlaunch {

std::string in_single_quotes(std::string_view text) {
  std::string quoted = "'";
  for (const char c : text) quoted += c == '\'' ? std::string("'\\''") : std::string(1, c);
  return quoted + '\'';
}

std::string shell_word(std::string_view word) {
  constexpr std::string_view kPlain =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=.,:/@%";
  const bool is_plain = !word.empty() && word.find_first_not_of(kPlain) == std::string_view::npos;
  return is_plain ? std::string(word) : in_single_quotes(word);
}

std::string bash_word(std::string_view word) {
  if (std::ranges::none_of(word, is_control)) return shell_word(word);
  std::ostringstream out;
  out << "$'" << std::hex << std::setfill('0');
  for (const char c : word) {
    if (is_control(c) || c == '\'' || c == '\\') {
      out << "\\x" << std::setw(2) << static_cast<int>(c);
    } else {
      out << c;
    }
  }
  return out.str() + '\'';
}

std::string bash_words(std::vector<std::string> words) {
  std::ranges::transform(words, words.begin(), bash_word);
  return join(words, " ");
}

}  // namespace xlaunch
