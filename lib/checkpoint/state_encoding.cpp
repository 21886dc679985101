#include "lib/checkpoint/state_encoding.h"

#include <cmath>
#include <cstring>

#include "lib/base/utf8.h"
#include "lib/checkpoint/json_fields.h"

namespace xlaunch::store {
namespace {

// A key of the user's that starts with '$' is stored with one more, so that it is never a tag.
constexpr const char* kDoubleTag = "$f64";
constexpr const char* kBytesTag = "$bytes";
constexpr std::string_view kHexDigits = "0123456789abcdef";

std::string from_hex(const json::Value& value) {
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

json::Value encode_scalar(const json::Value& value) {
  if (const auto* number = value.get_ptr<const double*>(); number && !std::isfinite(*number)) {
    return json::Object{
        {kDoubleTag, to_hex({reinterpret_cast<const char*>(number), sizeof *number})}};
  }
  if (const auto* text = value.get_ptr<const std::string*>(); text && !is_utf8(*text)) {
    return json::Object{{kBytesTag, to_hex(*text)}};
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

json::Value encode_state(const json::Value& value) {
  if (value.is_array()) {
    json::Value encoded = json::Array();
    for (const json::Value& item : value) encoded.push_back(encode_state(item));
    return encoded;
  }
  if (!value.is_object()) return encode_scalar(value);
  json::Value encoded = json::Object();
  for (const auto& [key, item] : value.items()) {
    encoded[key.starts_with('$') ? '$' + key : key] = encode_state(item);
  }
  return encoded;
}

json::Value decode_state(const json::Value& value) {
  if (value.is_array()) {
    json::Value decoded = json::Array();
    for (const json::Value& item : value) decoded.push_back(decode_state(item));
    return decoded;
  }
  if (!value.is_object()) return value;
  const bool may_be_tagged = value.size() == 1;
  json::Value decoded = json::Object();
  for (const auto& [key, item] : value.items()) {
    if (may_be_tagged && key == kDoubleTag) return decode_double(from_hex(item));
    if (may_be_tagged && key == kBytesTag) return from_hex(item);
    if (key.starts_with('$') && !key.starts_with("$$")) {
      throw std::invalid_argument("a key of the state starts with a single $");
    }
    decoded[key.starts_with('$') ? key.substr(1) : key] = decode_state(item);
  }
  return decoded;
}

}  // namespace xlaunch::store
