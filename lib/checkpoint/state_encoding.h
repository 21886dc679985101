#pragma once

#include <string_view>

#include "lib/base/json.h"

namespace xlaunch::store {

/// Rewrites what JSON cannot spell: infinities, NaNs, and strings that are not UTF-8.
/// Both throw std::invalid_argument.
json::Value encode_state(const json::Value& value);
json::Value decode_state(const json::Value& value);

/// Two lower-case digits a byte.
std::string to_hex(std::string_view bytes);

}  // namespace xlaunch::store
