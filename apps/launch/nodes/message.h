#pragma once

#include <cstdint>
#include <limits>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "lib/base/environment.h"

namespace xlaunch {

/// The peer sent a malformed message.
class ProtocolError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Each string as LENGTH:BYTES. Unlike JSON it carries any bytes, which argv and output may hold.
std::string pack(const std::vector<std::string>& items);
std::vector<std::string> unpack(std::string_view bytes);

/// Each name is followed by its value.
std::string pack_pairs(const Environment& pairs);
Environment as_pairs(std::vector<std::string> items);

/// Named fields. Reading one that is absent or out of range throws ProtocolError.
class Message {
 public:
  explicit Message(std::string type) { set("type", std::move(type)); }
  static Message decode(std::string_view bytes);
  [[nodiscard]] std::string encode() const { return pack_pairs(fields_); }

  Message& set(const std::string& name, std::string text);
  Message& set(const std::string& name, std::int64_t number);
  /// A field with no value, which is absent unless `is_set`.
  Message& flag(const std::string& name, bool is_set) { return is_set ? set(name, "") : *this; }

  [[nodiscard]] bool is(std::string_view type) const { return text("type") == type; }
  [[nodiscard]] bool has(std::string_view name) const { return fields_.contains(name); }
  [[nodiscard]] const std::string& text(std::string_view name) const;
  [[nodiscard]] std::int64_t wide_number(std::string_view name) const;
  [[nodiscard]] int number(std::string_view name, int min = 0,
                           int max = std::numeric_limits<int>::max()) const;

 private:
  Environment fields_;
};

}  // namespace xlaunch
