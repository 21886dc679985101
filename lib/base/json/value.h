#pragma once

#include <concepts>
#include <cstdint>
#include <limits>
#include <map>
#include <stdexcept>
#include <string>
#include <utility>
#include <variant>
#include <vector>

/// JSON for all that the runtime links. It is not a library's, because a project that builds
/// xlaunch from source must need nothing but libtorch.
namespace xlaunch::json {

class Error : public std::invalid_argument {
 public:
  using std::invalid_argument::invalid_argument;
};

class Value;
using Array = std::vector<Value>;
/// Sorted, so that equal values are written as equal bytes.
using Object = std::map<std::string, Value>;

/// Null, a bool, an integer of 64 bits, a double, a string, a list or an object. An integer never
/// equals a double. Asking for a kind that it does not hold throws Error.
class Value {
 public:
  Value() = default;
  Value(double number) : held_(number) {}
  Value(const char* text) : held_(std::string(text)) {}
  Value(std::string text) : held_(std::move(text)) {}
  Value(Array items) : held_(std::move(items)) {}
  Value(Object members) : held_(std::move(members)) {}
  template <typename Item>
  Value(const std::vector<Item>& items) : Value(Array(items.begin(), items.end())) {}
  template <typename Item>
  Value(const std::map<std::string, Item>& members)
      : Value(Object(members.begin(), members.end())) {}
  template <std::integral Integer>
  Value(Integer number) {
    if constexpr (std::same_as<Integer, bool>) {
      held_ = number;
    } else if (std::in_range<std::int64_t>(number)) {
      held_ = static_cast<std::int64_t>(number);
    } else {
      held_ = static_cast<std::uint64_t>(number);
    }
  }

  /// Null unless it holds that kind: bool, std::int64_t, std::uint64_t (only above the largest
  /// int64), double, std::string, Array or Object.
  template <typename Kind>
  [[nodiscard]] const Kind* get_if() const {
    return std::get_if<Kind>(&held_);
  }
  [[nodiscard]] bool is_null() const { return get_if<std::monostate>() != nullptr; }
  [[nodiscard]] bool is_number() const;
  [[nodiscard]] const Array& items() const;
  [[nodiscard]] const Object& members() const;

  /// As a bool, an integer type that it fits, a double, a string, or a vector or map of those.
  template <typename Target>
  [[nodiscard]] Target get() const {
    Target target{};
    get_to(target);
    return target;
  }

  /// False for anything but an object.
  [[nodiscard]] bool contains(const std::string& key) const;
  [[nodiscard]] const Value& at(const std::string& key) const;
  [[nodiscard]] const Value& at(std::size_t index) const;

  /// These two make null an object or a list first.
  Value& operator[](const std::string& key);
  void push_back(Value item);
  /// Objects merge member by member, at any depth; anything else is replaced.
  void merge(const Value& other);

  bool operator==(const Value& other) const;

 private:
  void get_to(bool& target) const;
  void get_to(double& target) const;
  void get_to(std::string& target) const;
  template <std::integral Integer>
  void get_to(Integer& target) const {
    if (const auto* small = get_if<std::int64_t>(); small && std::in_range<Integer>(*small)) {
      target = static_cast<Integer>(*small);
    } else if (const auto* big = get_if<std::uint64_t>(); big && std::in_range<Integer>(*big)) {
      target = static_cast<Integer>(*big);
    } else {
      refuse("a whole number from " + std::to_string(std::numeric_limits<Integer>::min()) + " to " +
             std::to_string(std::numeric_limits<Integer>::max()));
    }
  }
  template <typename Item>
  void get_to(std::vector<Item>& target) const {
    for (const Value& item : items()) target.push_back(item.get<Item>());
  }
  template <typename Item>
  void get_to(std::map<std::string, Item>& target) const {
    for (const auto& member : members()) member.second.get_to(target[member.first]);
  }
  [[noreturn]] void refuse(const std::string& wanted) const;

  std::variant<std::monostate, bool, std::int64_t, std::uint64_t, double, std::string, Array,
               Object>
      held_;
};

}  // namespace xlaunch::json
