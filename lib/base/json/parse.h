#pragma once

#include <string_view>

#include "lib/base/json/value.h"

namespace xlaunch::json {

inline constexpr int kMostDepth = 64;

/// Takes RFC 8259 and nothing more. It also refuses repeated keys, deeper nesting than kMostDepth,
/// integers beyond 64 bits and numbers beyond a double's range. The Error names the byte.
Value parse(std::string_view text);

}  // namespace xlaunch::json
