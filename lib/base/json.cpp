#include "lib/base/json.h"

#include <cmath>
#include <sstream>

#include "lib/base/text.h"
#include "lib/base/utf8.h"

namespace xlaunch::json {
namespace {

constexpr std::size_t kMaxDepth = 64;

[[noreturn]] void fail(std::size_t byte, const std::string& problem) {
  throw Error(concat("the JSON ", problem, " at byte ", byte));
}

/// Builds a value from the library's SAX events, and enforces the limits. The library's own hook
/// for this, a parser callback, takes quadratic time on a long list of objects.
class CheckedBuilder {
 public:
  explicit CheckedBuilder(std::string_view text) : text_(text), input_(std::string(text)) {}

  Value build() && {
    Value::sax_parse(input_, this);
    return std::move(root_);
  }

  bool null() { return add(nullptr); }
  bool boolean(bool flag) { return add(flag); }
  bool number_integer(std::int64_t number) { return add(number); }
  bool number_unsigned(std::uint64_t number) { return add(number); }
  bool string(std::string& text) { return add(std::move(text)); }
  static bool binary(Value::binary_t& /*bytes*/) { return false; }  // not in JSON text
  bool start_object(std::size_t /*size*/) { return add(Object()); }
  bool start_array(std::size_t /*size*/) { return add(Array()); }
  bool end_object() { return end_array(); }

  bool end_array() {
    parents_.pop_back();
    return true;
  }

  /// The library rounds an oversized integer to a double, and a tiny number to 0.
  bool number_float(double number, const std::string& digits) {
    if (digits.find_first_not_of("-0123456789") == std::string::npos) {
      fail(start_of(digits), "has a whole number of over 64 bits");
    }
    if (number == 0 && digits.find_first_of("123456789") < digits.find_first_of("eE")) {
      fail(start_of(digits), "has a number beyond the range of a double");
    }
    return add(number);
  }

  bool key(std::string& name) {
    const auto [slot, is_new] = parents_.back()->get_ref<Object&>().try_emplace(std::move(name));
    next_member_ = &slot->second;
    if (is_new) return true;
    std::size_t start = text_.rfind('"', bytes_read() - 2);
    while (text_[start - 1] == '\\') start = text_.rfind('"', start - 1);
    fail(start, concat("repeats a key, ", quote(slot->first), ','));
  }

  bool parse_error(std::size_t end, const std::string& token, const Value::exception& error) {
    constexpr int kNumberOverflow = 406;
    if (error.id == kNumberOverflow) {
      fail(start_of(token), "has a number beyond the range of a double");
    }
    // The library's message goes on to quote the input, which can be long and need not be text.
    std::string_view reason = error.what();
    reason = reason.substr(0, reason.find("; last read"));
    reason.remove_prefix(reason.find("- ") + 2);
    fail(end - 1, concat("has a syntax error (", reason, ')'));
  }

 private:
  bool add(Value value) {
    Value* slot = next_member_;
    if (!parents_.empty() && parents_.back()->is_array()) slot = &parents_.back()->emplace_back();
    *slot = std::move(value);
    if (slot->is_structured()) parents_.push_back(slot);
    if (parents_.size() > kMaxDepth) {
      fail(bytes_read() - 1, concat("is over the limit of ", kMaxDepth, " levels"));
    }
    return true;
  }

  std::size_t bytes_read() { return input_.rdbuf()->pubseekoff(0, std::ios::cur, std::ios::in); }
  std::size_t start_of(const std::string& token) {
    return text_.rfind(token, bytes_read() - token.size());
  }

  std::string_view text_;
  std::istringstream input_;
  Value root_;
  Value* next_member_ = &root_;
  std::vector<Value*> parents_;
};

/// The shortest digits that read back the same. The library's are sometimes longer.
std::string spell_double(double number) {
  if (!std::isfinite(number)) throw Error(concat("JSON cannot hold the number ", number));
  const bool is_plain = number == 0 || (std::abs(number) >= 1e-4 && std::abs(number) < 1e15);
  std::string text =
      in_full(number, is_plain ? std::chars_format::fixed : std::chars_format::scientific);
  if (is_plain && number == std::floor(number)) text += ".0";  // or it comes back as an integer
  return text;
}

}  // namespace

Value parse(std::string_view text) {
  // The library would skip the first, and take the second for the end of the text.
  if (text.starts_with("\xef\xbb\xbf")) fail(0, "has a byte order mark");
  if (const auto zero = text.find('\0'); zero != std::string::npos) fail(zero, "has a zero byte");
  return CheckedBuilder(text).build();
}

std::string write(const Value& value) {
  if (value.is_number_float()) return spell_double(value.get<double>());
  if (value.is_primitive()) {
    try {
      return value.dump();
    } catch (const Value::type_error&) {
      throw Error(quote(repair_utf8(value.get<std::string>())) + " is not UTF-8; rename it");
    }
  }
  std::string text = value.is_array() ? "[" : "{";
  for (auto item = value.begin(); item != value.end(); ++item) {
    if (item != value.begin()) text += ',';
    if (value.is_object()) text += write(item.key()) + ':';
    text += write(*item);
  }
  text += value.is_array() ? ']' : '}';
  return text;
}

const Value& member(const Value& object, const char* key) {
  const auto found = object.find(key);
  if (found == object.end()) throw Error(quote(key) + " is missing");
  return *found;
}

void throw_mismatch(const Value& value, const std::string& wanted) {
  const auto describe = [&]() -> std::string {
    if (value.is_number_float()) return concat(std::showpoint, value.get<double>());
    if (value.is_string()) return quote(value.get<std::string>());
    if (value.is_array()) return concat("a list of ", value.size());
    return value.is_object() ? "an object" : value.dump();
  };
  throw Error(concat(describe(), " is not ", wanted));
}

}  // namespace xlaunch::json
