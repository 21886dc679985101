#include "apps/launch/nodes/message.h"

#include "lib/base/text.h"

namespace xlaunch {
namespace {

constexpr std::size_t kMostDigits = 9;
// Leaves room to add and subtract times.
constexpr std::int64_t kWidest = std::int64_t{1} << 62U;

}  // namespace

std::string pack(const std::vector<std::string>& items) {
  std::string bytes;
  for (const std::string& item : items) bytes.append(std::to_string(item.size()) + ':') += item;
  return bytes;
}

std::vector<std::string> unpack(std::string_view bytes) {
  std::vector<std::string> items;
  while (!bytes.empty()) {
    const std::size_t colon = bytes.substr(0, kMostDigits + 1).find(':');
    if (colon == std::string_view::npos) throw ProtocolError("a field has no length");
    const std::int64_t size = parse_integer(bytes.substr(0, colon)).value_or(-1);
    bytes.remove_prefix(colon + 1);
    if (size < 0 || size > std::ssize(bytes)) throw ProtocolError("a field has a wrong length");
    items.emplace_back(bytes.substr(0, size));
    bytes.remove_prefix(size);
  }
  return items;
}

std::string pack_pairs(const Environment& pairs) {
  std::string bytes;
  for (const auto& [name, value] : pairs) bytes += pack({name, value});
  return bytes;
}

Environment as_pairs(std::vector<std::string> items) {
  Environment pairs;
  for (std::size_t index = 0; index + 1 < items.size(); index += 2) {
    pairs[items[index]] = std::move(items[index + 1]);
  }
  return pairs;
}

Message Message::decode(std::string_view bytes) {
  std::vector<std::string> items = unpack(bytes);
  if (items.size() % 2 != 0) throw ProtocolError("a field has no value");
  Message message("");
  for (auto& [name, value] : as_pairs(std::move(items))) message.set(name, std::move(value));
  return message;
}

Message& Message::set(const std::string& name, std::string text) {
  fields_[name] = std::move(text);
  return *this;
}

Message& Message::set(const std::string& name, std::int64_t number) {
  return set(name, std::to_string(number));
}

const std::string& Message::text(std::string_view name) const {
  const auto found = fields_.find(name);
  if (found == fields_.end()) throw ProtocolError(concat("the field ", name, " is missing"));
  return found->second;
}

std::int64_t Message::wide_number(std::string_view name) const {
  const std::int64_t value = parse_integer(text(name)).value_or(-1);
  if (value < 0 || value >= kWidest) throw ProtocolError(concat(name, " is not a number"));
  return value;
}

int Message::number(std::string_view name, int min, int max) const {
  const std::int64_t value = wide_number(name);
  if (value < min || value > max) throw ProtocolError(concat(name, " is out of range"));
  return static_cast<int>(value);
}

}  // namespace xlaunch
