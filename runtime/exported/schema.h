#pragma once

#include <c10/core/Layout.h>
#include <c10/core/MemoryFormat.h>
#include <c10/core/ScalarType.h>

#include "lib/base/json.h"

// The small types of torch/_export/serde/schema.py.
namespace xlaunch::detail::exported {

/// Something that the schema allows and xlaunch does not. The text completes "it has ...".
class Unsupported : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

void check_schema_version(const json::Value& program);

/// A union is an object with one member.
struct Union {
  explicit Union(const json::Value& object);
  std::string_view tag;
  const json::Value& value;
};

/// These follow a path of members, and throw json::Error.
const json::Value& field(const json::Value& object, std::initializer_list<const char*> path);
const json::Array& list_in(const json::Value& value, std::initializer_list<const char*> path = {});
std::string text_in(const json::Value& value, std::initializer_list<const char*> path = {});

c10::ScalarType read_scalar_type(const json::Value& number);
c10::Layout read_layout(const json::Value& number);
c10::MemoryFormat read_memory_format(const json::Value& number);
/// Infinities and NaN are spelled as strings.
double read_float(const json::Value& value);

}  // namespace xlaunch::detail::exported
