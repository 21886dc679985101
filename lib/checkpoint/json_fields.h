#pragma once

#include <nlohmann/json.hpp>

#include "lib/checkpoint/tensor_info.h"

/// Strict access to JSON from a file. Errors are std::invalid_argument; the caller names the file.
namespace xlaunch::store::fields {

using Json = nlohmann::json;

inline constexpr int kMostDepth = 64;

/// Also refuses deep nesting and repeated keys.
Json parse(std::string_view text);
/// Refuses a string that is not UTF-8.
std::string dump(const Json& value);

const Json& member(const Json& object, const char* key);
const Json::object_t& as_object(const Json& value, std::string_view what);
const Json::array_t& as_array(const Json& value, std::string_view what);
const std::string& as_string(const Json& value, std::string_view what);
/// From 0 to the largest int64.
std::int64_t as_count(const Json& value, std::string_view what);
std::vector<std::int64_t> as_counts(const Json& value, std::string_view what);
/// From the members "dtype" and "shape".
TensorInfo as_tensor_info(const Json& object);

/// Runs `work`, and puts the tensor's name before its complaint.
template <typename Work>
void about_tensor(const std::string& name, const Work& work) {
  try {
    work();
  } catch (const std::invalid_argument& error) {
    throw std::invalid_argument(tensor_label(name) + ": " + error.what());
  }
}

}  // namespace xlaunch::store::fields
