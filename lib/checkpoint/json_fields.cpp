#include "lib/checkpoint/json_fields.h"

#include <limits>

#include "lib/text.h"

namespace xlaunch::store::fields {
namespace {

/// Checks the depth before any recursive code sees the text, and returns the number of keys.
std::size_t scan(std::string_view text) {
  // The parser would take it for the end of the text.
  if (text.find('\0') != std::string_view::npos) {
    throw std::invalid_argument("its JSON holds a zero byte");
  }
  std::size_t keys = 0;
  int depth = 0;
  bool is_in_string = false;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (c == '"') {
      is_in_string = !is_in_string;
    } else if (is_in_string) {
      if (c == '\\') ++at;
    } else if (c == ':') {
      ++keys;
    } else if (c == '}' || c == ']') {
      --depth;
    } else if ((c == '{' || c == '[') && ++depth > kMostDepth) {
      throw std::invalid_argument(concat("its JSON is over the limit of ", kMostDepth, " levels"));
    }
  }
  return keys;
}

std::size_t count_keys(const Json& value) {
  if (!value.is_structured()) return 0;
  std::size_t keys = value.is_object() ? value.size() : 0;
  for (const Json& item : value) keys += count_keys(item);
  return keys;
}

[[noreturn]] void refuse(std::string_view what, std::string_view kind) {
  throw std::invalid_argument(concat(what, " is not ", kind));
}

}  // namespace

Json parse(std::string_view text) {
  const std::size_t keys = scan(text);
  Json value = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (value.is_discarded()) throw std::invalid_argument("its JSON is malformed");
  if (count_keys(value) != keys) throw std::invalid_argument("its JSON repeats a key");
  return value;
}

std::string dump(const Json& value) {
  try {
    return value.dump();
  } catch (const Json::type_error&) {
    throw std::invalid_argument("a name to be saved is not UTF-8; rename it");
  }
}

const Json& member(const Json& object, const char* key) {
  const auto found = object.find(key);
  if (found == object.end()) throw std::invalid_argument(quote(key) + " is missing");
  return *found;
}

const Json::object_t& as_object(const Json& value, std::string_view what) {
  if (!value.is_object()) refuse(what, "an object");
  return value.get_ref<const Json::object_t&>();
}

const Json::array_t& as_array(const Json& value, std::string_view what) {
  if (!value.is_array()) refuse(what, "a list");
  return value.get_ref<const Json::array_t&>();
}

const std::string& as_string(const Json& value, std::string_view what) {
  if (!value.is_string()) refuse(what, "a string");
  return value.get_ref<const std::string&>();
}

std::int64_t as_count(const Json& value, std::string_view what) {
  constexpr std::uint64_t kMost = std::numeric_limits<std::int64_t>::max();
  if (!value.is_number_unsigned() || value.get<std::uint64_t>() > kMost) {
    refuse(what, "a whole number from 0 to 2^63 - 1");
  }
  return value.get<std::int64_t>();
}

std::vector<std::int64_t> as_counts(const Json& value, std::string_view what) {
  std::vector<std::int64_t> counts;
  for (const Json& item : as_array(value, what)) counts.push_back(as_count(item, what));
  return counts;
}

TensorInfo as_tensor_info(const Json& object) {
  TensorInfo info;
  info.type = as_string(member(object, "dtype"), "dtype");
  info.shape = as_counts(member(object, "shape"), "shape");
  info.check();
  return info;
}

}  // namespace xlaunch::store::fields
