#pragma once

#include "lib/base/json.h"
#include "lib/checkpoint/tensor_info.h"

/// Strict access to JSON from a file. Errors are std::invalid_argument; the caller names the file.
namespace xlaunch::store::fields {

const json::Object& as_object(const json::Value& value, std::string_view what);
const json::Array& as_array(const json::Value& value, std::string_view what);
const std::string& as_string(const json::Value& value, std::string_view what);
/// From 0 to the largest int64.
std::int64_t as_count(const json::Value& value, std::string_view what);
std::vector<std::int64_t> as_counts(const json::Value& value, std::string_view what);
/// From the members "dtype" and "shape".
TensorInfo as_tensor_info(const json::Value& object);

/// Runs `work`, and prefixes any error with the tensor's name.
template <typename Work>
void with_tensor_context(const std::string& name, const Work& work) {
  try {
    work();
  } catch (const std::invalid_argument& error) {
    throw std::invalid_argument(tensor_label(name) + ": " + error.what());
  }
}

}  // namespace xlaunch::store::fields
