#pragma once

#include <nlohmann/json.hpp>

namespace xlaunch::store {

/// Rewrites what JSON cannot spell: infinities, NaNs, and strings that are not UTF-8.
/// Both throw std::invalid_argument.
nlohmann::json encode_state(const nlohmann::json& value);
nlohmann::json decode_state(const nlohmann::json& value);

/// Two lower-case digits a byte.
std::string to_hex(std::string_view bytes);

}  // namespace xlaunch::store
