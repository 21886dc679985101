#include "lib/checkpoint/state_encoding.h"

#include <cmath>
#include <cstring>

#include "lib/checkpoint/json_fields.h"

namespace xlaunch::store {
namespace {

using fields::Json;

// A key of the user's that starts with '$' is stored with one more, so that it is never a tag.
constexpr const char* kDoubleTag = "$f64";
constexpr const char* kBytesTag = "$bytes";
constexpr std::string_view kHexDigits = "0123456789abcdef";

std::string from_hex(const Json& value) {
  const std::string& hex = fields::as_string(value, "an encoded value");
  if (hex.size() % 2 != 0 || hex.find_first_not_of(kHexDigits) != std::string::npos) {
    throw std::invalid_argument("an encoded value is not hexadecimal");
  }
  std::string bytes;
  for (std::size_t at = 0; at < hex.size(); at += 2) {
    bytes += static_cast<char>(kHexDigits.find(hex[at]) * 16 + kHexDigits.find(hex[at + 1]));
  }
  return bytes;
}

Json tagged(const char* tag, std::string_view bytes) {
  Json object;
  object[tag] = to_hex(bytes);
  return object;
}

Json encode_scalar(const Json& value) {
  if (value.is_binary()) throw std::invalid_argument("state cannot hold binary; use a string");
  if (value.is_number_float() && !std::isfinite(value.get<double>())) {
    const auto number = value.get<double>();
    return tagged(kDoubleTag, {reinterpret_cast<const char*>(&number), sizeof number});
  }
  if (value.is_string()) {
    try {
      fields::dump(value);
    } catch (const std::invalid_argument&) {
      return tagged(kBytesTag, value.get_ref<const std::string&>());
    }
  }
  return value;
}

double decode_double(const std::string& bytes) {
  double number = 0;
  if (bytes.size() != sizeof number) throw std::invalid_argument("a double has not 8 bytes");
  std::memcpy(&number, bytes.data(), sizeof number);
  return number;
}

}  // namespace

std::string to_hex(std::string_view bytes) {
  std::string hex;
  for (const unsigned char byte : bytes) {
    hex += kHexDigits[byte / 16];
    hex += kHexDigits[byte % 16];
  }
  return hex;
}

Json encode_state(const Json& value) {
  if (!value.is_structured()) return encode_scalar(value);
  Json encoded(value.type());
  if (value.is_array()) {
    for (const Json& item : value) encoded.push_back(encode_state(item));
    return encoded;
  }
  for (const auto& [key, item] : fields::as_object(value, "state")) {
    encoded[key.starts_with('$') ? '$' + key : key] = encode_state(item);
  }
  return encoded;
}

Json decode_state(const Json& value) {
  if (!value.is_structured()) return value;
  Json decoded(value.type());
  if (value.is_array()) {
    for (const Json& item : value) decoded.push_back(decode_state(item));
    return decoded;
  }
  for (const auto& [key, item] : fields::as_object(value, "state")) {
    if (value.size() == 1 && key == kDoubleTag) return decode_double(from_hex(item));
    if (value.size() == 1 && key == kBytesTag) return from_hex(item);
    if (key.starts_with('$') && !key.starts_with("$$")) {
      throw std::invalid_argument("a key of the state starts with a single $");
    }
    decoded[key.starts_with('$') ? key.substr(1) : key] = decode_state(item);
  }
  return decoded;
}

}  // namespace xlaunch::store
