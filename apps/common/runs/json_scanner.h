#pragma once

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cstdlib>
#include <limits>
#include <optional>
#include <string>
#include <string_view>

namespace xlaunch {

/// Steps over the tokens of a JSON text. Each call skips white space first, and tells whether what
/// it was asked for came next.
class JsonScanner {
 public:
  explicit JsonScanner(std::string_view text) : at_(text.begin()), end_(text.end()) {}

  bool is_at_end() {
    skip_space();
    return at_ == end_;
  }

  bool take(char symbol) {
    if (is_at_end() || *at_ != symbol) return false;
    ++at_;
    return true;
  }

  bool take(std::string_view word) {
    if (is_at_end() || !std::string_view(at_, end_).starts_with(word)) return false;
    at_ += word.size();
    return true;
  }

  /// With its quotes; empty if there is none.
  std::string_view take_string() {
    if (!take('"')) return {};
    for (const char* const start = at_ - 1; at_ != end_;) {
      const char c = *at_++;
      if (c == '"') return {start, at_};
      if (static_cast<unsigned char>(c) < ' ' || (c == '\\' && !take_escape())) break;
    }
    return {};
  }

  /// Sets `number` for a number, and to NaN for null.
  bool take_value(std::optional<double>& number, int depth) {
    constexpr int kDeepest = 64;
    using Limits = std::numeric_limits<double>;
    if (is_at_end()) return false;
    if (is_digit(*at_ == '-' ? at_ + 1 : at_)) return take_number(number.emplace());
    if (*at_ == '"') return !take_string().empty();
    if (take('{')) return depth < kDeepest && take_items('}', depth + 1);
    if (take('[')) return depth < kDeepest && take_items(']', depth + 1);
    if (take("null") || take("NaN")) {
      number = Limits::quiet_NaN();
    } else if (take("Infinity")) {
      number = Limits::infinity();
    } else if (take("-Infinity")) {
      number = -Limits::infinity();
    }
    return number || take("true") || take("false");
  }

 private:
  void skip_space() {
    while (at_ != end_ && *at_ <= ' ' &&
           (*at_ == ' ' || *at_ == '\t' || *at_ == '\r' || *at_ == '\n'))
      ++at_;
  }

  bool is_digit(const char* place) const { return place != end_ && *place >= '0' && *place <= '9'; }

  bool take_escape() {
    if (at_ == end_) return false;
    const char letter = *at_++;
    if (letter != 'u') return std::string_view(R"("\/bfnrt)").find(letter) != std::string::npos;
    const auto is_hex = [](unsigned char c) { return std::isxdigit(c) != 0; };
    return end_ - at_ >= 4 && std::all_of(at_, at_ + 4, is_hex);
  }

  bool take_number(double& number) {
    // from_chars also takes "01" and "1.", which JSON does not.
    const char* const digits = *at_ == '-' ? at_ + 1 : at_;
    const char* after = digits;
    while (is_digit(after)) ++after;
    if (*digits == '0' && after - digits > 1) return false;
    if (after != end_ && *after == '.' && !is_digit(after + 1)) return false;
    const auto [stop, error] = std::from_chars(at_, end_, number);
    // Beyond a double's range, this gives 0 or an infinity.
    if (error != std::errc{}) number = std::strtod(std::string(at_, stop).c_str(), nullptr);
    at_ = stop;
    return true;
  }

  bool take_items(char closer, int depth) {
    if (take(closer)) return true;
    do {
      if (closer == '}' && (take_string().empty() || !take(':'))) return false;
      if (std::optional<double> unused; !take_value(unused, depth)) return false;
    } while (take(','));
    return take(closer);
  }

  const char* at_;
  const char* end_;
};

}  // namespace xlaunch
