#include "lib/checkpoint/json_fields.h"

#include "lib/base/text.h"

namespace xlaunch::store::fields {
namespace {

[[noreturn]] void refuse(std::string_view what, std::string_view kind) {
  throw std::invalid_argument(concat(what, " is not ", kind));
}

}  // namespace

const json::Object& as_object(const json::Value& value, std::string_view what) {
  if (!value.get_if<json::Object>()) refuse(what, "an object");
  return value.members();
}

const json::Array& as_array(const json::Value& value, std::string_view what) {
  if (!value.get_if<json::Array>()) refuse(what, "a list");
  return value.items();
}

const std::string& as_string(const json::Value& value, std::string_view what) {
  const auto* text = value.get_if<std::string>();
  if (text == nullptr) refuse(what, "a string");
  return *text;
}

std::int64_t as_count(const json::Value& value, std::string_view what) {
  const auto* count = value.get_if<std::int64_t>();
  if (count == nullptr || *count < 0) refuse(what, "a whole number from 0 to 2^63 - 1");
  return *count;
}

std::vector<std::int64_t> as_counts(const json::Value& value, std::string_view what) {
  std::vector<std::int64_t> counts;
  for (const json::Value& item : as_array(value, what)) counts.push_back(as_count(item, what));
  return counts;
}

TensorInfo as_tensor_info(const json::Value& object) {
  TensorInfo info;
  info.type = as_string(object.at("dtype"), "dtype");
  info.shape = as_counts(object.at("shape"), "shape");
  info.check();
  return info;
}

}  // namespace xlaunch::store::fields
