#pragma once

#include <nlohmann/json.hpp>
#include <stdexcept>
#include <utility>

/// nlohmann_json, made strict where it would lose data silently. Use `parse` and `write` from here,
/// and never `Value::parse` or `Value::dump`.
namespace xlaunch::json {

class Error : public std::invalid_argument {
 public:
  using std::invalid_argument::invalid_argument;
};

template <typename Target, typename = void>
struct CheckedSerializer;

/// `get<T>()` throws Error unless the value is of T's kind and in its range. The library's other
/// accessors, such as `at`, throw Value::exception.
using Value = nlohmann::basic_json<std::map, std::vector, std::string, bool, std::int64_t,
                                   std::uint64_t, double, std::allocator, CheckedSerializer>;
using Array = Value::array_t;
/// Sorted, so that equal values are written as equal bytes.
using Object = Value::object_t;

/// Accepts RFC 8259, except for repeated keys, nesting deeper than 64, integers beyond 64 bits and
/// numbers beyond a double's range. The Error names the byte.
Value parse(std::string_view text);

/// One line without spaces, from which `parse` gives back the same bits. Throws Error for what JSON
/// cannot spell: an infinity, a NaN, or a string that is not UTF-8.
std::string write(const Value& value);

/// As `object.at(key)`, but it throws Error.
const Value& member(const Value& object, const char* key);

[[noreturn]] void throw_mismatch(const Value& value, const std::string& wanted);

template <typename Target, typename>
struct CheckedSerializer : nlohmann::adl_serializer<Target> {
  /// Reads a bool, a number, a string, or a vector or map of those.
  static void from_json(const Value& value, Target& target)
    requires std::is_arithmetic_v<Target> || requires { typename Target::allocator_type; }
  {
    if constexpr (std::same_as<Target, bool>) {
      if (!value.is_boolean()) throw_mismatch(value, "true or false");
    } else if constexpr (std::integral<Target>) {
      const auto fits = [](const auto* whole) { return whole && std::in_range<Target>(*whole); };
      if (!(value.is_number_unsigned() ? fits(value.get_ptr<const std::uint64_t*>())
                                       : fits(value.get_ptr<const std::int64_t*>()))) {
        using Limits = std::numeric_limits<Target>;
        throw_mismatch(value, "a whole number from " + std::to_string(Limits::min()) + " to " +
                                  std::to_string(Limits::max()));
      }
    } else if constexpr (std::floating_point<Target>) {
      static_assert(std::same_as<Target, double>, "read a double, and round it explicitly");
      if (!value.is_number()) throw_mismatch(value, "a number");
    } else if constexpr (std::same_as<Target, std::string>) {
      if (!value.is_string()) throw_mismatch(value, "a string");
    } else if constexpr (requires { typename Target::mapped_type; }) {
      if (!value.is_object()) throw_mismatch(value, "an object");
    } else {
      if (!value.is_array()) throw_mismatch(value, "a list");
    }
    nlohmann::adl_serializer<Target>::from_json(value, target);
  }
};

}  // namespace xlaunch::json
