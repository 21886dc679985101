#include "runtime/exported/schema.h"

#include <cmath>

#include "lib/base/text.h"

namespace xlaunch::detail::exported {
namespace {

constexpr std::pair kOldestSchema{8, 15};  // PyTorch 2.10
constexpr std::pair kNewestSchema{8, 20};  // PyTorch 2.16

template <typename Enum>
Enum read_enum(const json::Value& number, const char* what, const std::map<int, Enum>& known) {
  const auto found = known.find(number.get<int>());
  if (found == known.end())
    throw Unsupported(concat("the ", what, " numbered ", number.get<int>()));
  return found->second;
}

const json::Value& only_member(const json::Value& object) {
  if (!object.is_object() || object.size() != 1) json::throw_mismatch(object, "a union");
  return object.front();
}

}  // namespace

void check_schema_version(const json::Value& program) {
  const std::pair version{field(program, {"schema_version", "major"}).get<int>(),
                          field(program, {"schema_version", "minor"}).get<int>()};
  if (version >= kOldestSchema && version <= kNewestSchema) return;
  const auto spell = [](const auto& pair) { return concat(pair.first, '.', pair.second); };
  throw std::runtime_error(concat("its schema is ", spell(version), ", and this xlaunch reads ",
                                  spell(kOldestSchema), " to ", spell(kNewestSchema), "; ",
                                  version > kNewestSchema ? "upgrade xlaunch, or " : "",
                                  "export it with a PyTorch from 2.10 to 2.16"));
}

Union::Union(const json::Value& object) : value(only_member(object)) { tag = object.begin().key(); }

const json::Value& field(const json::Value& object, std::initializer_list<const char*> path) {
  const json::Value* value = &object;
  for (const char* key : path) value = &json::member(*value, key);
  return *value;
}

const json::Array& list_in(const json::Value& value, std::initializer_list<const char*> path) {
  const json::Value* list = &field(value, path);
  if (!list->is_array()) json::throw_mismatch(*list, "a list");
  return list->get_ref<const json::Array&>();
}

std::string text_in(const json::Value& value, std::initializer_list<const char*> path) {
  return field(value, path).get<std::string>();
}

c10::ScalarType read_scalar_type(const json::Value& number) {
  using enum c10::ScalarType;
  static const std::map<int, c10::ScalarType> kTypes{{1, Byte},
                                                     {2, Char},
                                                     {3, Short},
                                                     {4, Int},
                                                     {5, Long},
                                                     {6, Half},
                                                     {7, Float},
                                                     {8, Double},
                                                     {9, ComplexHalf},
                                                     {10, ComplexFloat},
                                                     {11, ComplexDouble},
                                                     {12, Bool},
                                                     {13, BFloat16},
                                                     {28, UInt16},
                                                     {29, Float8_e4m3fn},
                                                     {30, Float8_e5m2},
                                                     {31, Float8_e4m3fnuz},
                                                     {32, Float8_e5m2fnuz},
                                                     {33, Float8_e8m0fnu},
                                                     {34, UInt32},
                                                     {35, UInt64}};
  return read_enum(number, "tensor type", kTypes);
}

c10::Layout read_layout(const json::Value& number) {
  using enum c10::Layout;
  return read_enum<c10::Layout>(
      number, "layout",
      {{1, Sparse}, {2, SparseCsr}, {3, SparseCsc}, {4, SparseBsr}, {5, SparseBsc}, {7, Strided}});
}

c10::MemoryFormat read_memory_format(const json::Value& number) {
  using enum c10::MemoryFormat;
  return read_enum<c10::MemoryFormat>(
      number, "memory format",
      {{1, Contiguous}, {2, ChannelsLast}, {3, ChannelsLast3d}, {4, Preserve}});
}

double read_float(const json::Value& value) {
  if (value == "Infinity") return HUGE_VAL;
  if (value == "-Infinity") return -HUGE_VAL;
  return value == "NaN" ? std::nan("") : value.get<double>();
}

}  // namespace xlaunch::detail::exported
