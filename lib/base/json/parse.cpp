#include "lib/base/json/parse.h"

#include <charconv>
#include <optional>

#include "lib/base/text.h"
#include "lib/base/utf8.h"

namespace xlaunch::json {
namespace {

/// Nothing unless all of the text is a number in range. No locale affects it.
template <typename Number, typename... Base>
std::optional<Number> convert(std::string_view text, Base... base) {
  Number number{};
  const char* const end = std::to_address(text.end());
  const auto [stop, error] = std::from_chars(std::to_address(text.begin()), end, number, base...);
  if (error != std::errc{} || stop != end) return std::nullopt;
  return number;
}

class Parser {
 public:
  explicit Parser(std::string_view text) : text_(text) {}

  Value document() {
    Value whole = value(0);
    skip_space();
    if (!rest().empty()) expected("the end");
    return whole;
  }

 private:
  Value value(int depth) {
    skip_space();
    if (depth == kMostDepth && (rest().starts_with('[') || rest().starts_with('{'))) {
      fail(at_, concat("is over the limit of ", kMostDepth, " levels"));
    }
    if (take("\"")) return rest_of_string();
    if (take("[")) return rest_of_array(depth + 1);
    if (take("{")) return rest_of_object(depth + 1);
    if (take("true")) return true;
    if (take("false")) return false;
    if (take("null")) return {};
    if (!is_at_digit() && !rest().starts_with('-')) expected("a value");
    return number();
  }

  Array rest_of_array(int depth) {
    Array items;
    if (take_token("]")) return items;
    do {
      items.push_back(value(depth));
    } while (take_token(","));
    if (!take("]")) expected("a comma or ]");
    return items;
  }

  Object rest_of_object(int depth) {
    Object members;
    if (take_token("}")) return members;
    do {
      if (!take_token("\"")) expected("a key in double quotes");
      const std::size_t start = at_ - 1;
      const auto [member, is_new] = members.try_emplace(rest_of_string());
      if (!is_new) fail(start, concat("repeats a key, ", quote(member->first), ','));
      if (!take_token(":")) expected("a colon");
      member->second = value(depth);
    } while (take_token(","));
    if (!take("}")) expected("a comma or }");
    return members;
  }

  std::string rest_of_string() {
    std::string text;
    while (!take("\"")) {
      if (take("\\")) {
        append_utf8(text, rest_of_escape());
        continue;
      }
      if (rest().empty() || static_cast<unsigned char>(text_[at_]) < ' ') {
        expected("a closing quote or an escape");
      }
      const std::size_t length = utf8_length(rest());
      if (length == 0) fail(at_, "is not UTF-8");
      text += text_.substr(at_, length);
      at_ += length;
    }
    return text;
  }

  char32_t rest_of_escape() {
    constexpr std::string_view kLetters = "\"\\/bfnrt";
    constexpr std::string_view kMeanings = "\"\\/\b\f\n\r\t";
    const std::size_t start = at_ - 1;
    for (std::size_t index = 0; index < kLetters.size(); ++index) {
      if (take(kLetters.substr(index, 1))) return static_cast<unsigned char>(kMeanings[index]);
    }
    if (!take("u")) fail(start, "has an unknown escape");
    const char32_t high = code_unit();
    if (high < 0xd800 || high > 0xdfff) return high;
    const char32_t low = high < 0xdc00 && take("\\u") ? code_unit() : 0;
    if (low < 0xdc00 || low > 0xdfff) fail(start, "has half a surrogate pair");
    return 0x10000 + ((high - 0xd800) << 10U) + (low - 0xdc00);
  }

  char32_t code_unit() {
    const auto unit = convert<std::uint16_t>(rest().substr(0, 4), 16);
    if (!unit || rest().size() < 4) fail(at_, "lacks four hexadecimal digits");
    at_ += 4;
    return *unit;
  }

  Value number() {
    const std::size_t start = at_;
    take("-");
    if (!take("0")) take_digits();
    const std::size_t end_of_integer = at_;
    if (take(".")) take_digits();
    if (take("e") || take("E")) {
      if (!take("+")) take("-");
      take_digits();
    }
    const std::string_view digits = text_.substr(start, at_ - start);
    if (at_ != end_of_integer) {
      if (const auto real = convert<double>(digits)) return *real;
      fail(start, "has a number beyond the range of a double");
    }
    if (const auto small = convert<std::int64_t>(digits)) return *small;
    if (const auto big = convert<std::uint64_t>(digits)) return *big;
    fail(start, "has a whole number of over 64 bits");
  }

  void take_digits() {
    if (!is_at_digit()) expected("a digit");
    while (is_at_digit()) ++at_;
  }

  [[nodiscard]] bool is_at_digit() const {
    return at_ < text_.size() && text_[at_] >= '0' && text_[at_] <= '9';
  }

  bool take(std::string_view word) {
    if (!rest().starts_with(word)) return false;
    at_ += word.size();
    return true;
  }

  bool take_token(std::string_view word) {
    skip_space();
    return take(word);
  }

  void skip_space() { at_ = std::min(text_.find_first_not_of(" \t\r\n", at_), text_.size()); }
  [[nodiscard]] std::string_view rest() const { return text_.substr(at_); }

  [[noreturn]] void expected(std::string_view what) const {
    if (rest().empty()) fail(at_, concat("ends without ", what));
    const std::string found =
        text_[at_] == '\0' ? "a zero byte" : quote(repair_utf8(rest().substr(0, 1)));
    fail(at_, concat("has ", found, " instead of ", what));
  }

  [[noreturn]] static void fail(std::size_t byte, const std::string& problem) {
    throw Error(concat("the JSON ", problem, " at byte ", byte));
  }

  std::string_view text_;
  std::size_t at_ = 0;
};

}  // namespace

Value parse(std::string_view text) { return Parser(text).document(); }

}  // namespace xlaunch::json
