#include "lib/base/json/value.h"

#include "lib/base/text.h"

namespace xlaunch::json {
namespace {

std::string describe(const Value& value) {
  if (const auto* flag = value.get_if<bool>()) return *flag ? "true" : "false";
  if (const auto* small = value.get_if<std::int64_t>()) return std::to_string(*small);
  if (const auto* big = value.get_if<std::uint64_t>()) return std::to_string(*big);
  if (const auto* number = value.get_if<double>()) return concat(std::showpoint, *number);
  if (const auto* text = value.get_if<std::string>()) return quote(*text);
  if (const auto* items = value.get_if<Array>()) return concat("a list of ", items->size());
  return value.is_null() ? "null" : "an object";
}

}  // namespace

bool Value::is_number() const {
  return get_if<double>() != nullptr || get_if<std::int64_t>() != nullptr ||
         get_if<std::uint64_t>() != nullptr;
}

const Array& Value::items() const {
  if (const auto* list = get_if<Array>()) return *list;
  refuse("a list");
}

const Object& Value::members() const {
  if (const auto* object = get_if<Object>()) return *object;
  refuse("an object");
}

bool Value::contains(const std::string& key) const {
  const auto* object = get_if<Object>();
  return object != nullptr && object->contains(key);
}

const Value& Value::at(const std::string& key) const {
  if (const auto* object = get_if<Object>()) {
    if (const auto found = object->find(key); found != object->end()) return found->second;
  }
  throw Error(quote(key) + " is missing");
}

const Value& Value::at(std::size_t index) const {
  if (index >= items().size()) refuse(concat("a list of at least ", index + 1));
  return items()[index];
}

Value& Value::operator[](const std::string& key) {
  if (is_null()) held_.emplace<Object>();
  if (auto* object = std::get_if<Object>(&held_)) return (*object)[key];
  refuse("an object");
}

void Value::push_back(Value item) {
  if (is_null()) held_.emplace<Array>();
  auto* list = std::get_if<Array>(&held_);
  if (list == nullptr) refuse("a list");
  list->push_back(std::move(item));
}

void Value::merge(const Value& other) {
  if (get_if<Object>() && other.get_if<Object>()) {
    for (const auto& [key, value] : other.members()) (*this)[key].merge(value);
  } else {
    *this = other;
  }
}

bool Value::operator==(const Value& other) const { return held_ == other.held_; }

void Value::get_to(bool& target) const {
  if (!get_if<bool>()) refuse("true or false");
  target = std::get<bool>(held_);
}

void Value::get_to(double& target) const {
  if (const auto* number = get_if<double>()) {
    target = *number;
  } else if (const auto* small = get_if<std::int64_t>()) {
    target = static_cast<double>(*small);
  } else if (const auto* big = get_if<std::uint64_t>()) {
    target = static_cast<double>(*big);
  } else {
    refuse("a number");
  }
}

void Value::get_to(std::string& target) const {
  if (!get_if<std::string>()) refuse("a string");
  target = std::get<std::string>(held_);
}

void Value::refuse(const std::string& wanted) const {
  throw Error(concat(describe(*this), " is not ", wanted));
}

}  // namespace xlaunch::json
