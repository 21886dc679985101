#include "lib/checkpoint/json_fields.h"

#include "lib/base/text.h"

namespace xlaunch::store::fields {
namespace {

[[noreturn]] void refuse(std::string_view what, std::string_view kind) {
  throw std::invalid_argument(concat(what, " is not ", kind));
}

}  // namespace

const json::Object& as_object(const json::Value& value, std::string_view what) {
  if (!value.is_object()) refuse(what, "an object");
  return value.get_ref<const json::Object&>();
}

const json::Array& as_array(const json::Value& value, std::string_view what) {
  if (!value.is_array()) refuse(what, "a list");
  return value.get_ref<const json::Array&>();
}

const std::string& as_string(const json::Value& value, std::string_view what) {
  if (!value.is_string()) refuse(what, "a string");
  return value.get_ref<const std::string&>();
}

std::int64_t as_count(const json::Value& value, std::string_view what) {
  const bool is_count = value.is_number_unsigned()
                            ? std::in_range<std::int64_t>(value.get<std::uint64_t>())
                            : value.is_number_integer() && value.get<std::int64_t>() >= 0;
  if (!is_count) refuse(what, "a whole number from 0 to 2^63 - 1");
  return value.get<std::int64_t>();
}

std::vector<std::int64_t> as_counts(const json::Value& value, std::string_view what) {
  std::vector<std::int64_t> counts;
  for (const json::Value& item : as_array(value, what)) counts.push_back(as_count(item, what));
  return counts;
}

TensorInfo as_tensor_info(const json::Value& object) {
  TensorInfo info;
  info.type = as_string(json::member(object, "dtype"), "dtype");
  info.shape = as_counts(json::member(object, "shape"), "shape");
  info.check();
  return info;
}

}  // namespace xlaunch::store::fields
