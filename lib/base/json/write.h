#pragma once

#include "lib/base/json/value.h"

namespace xlaunch::json {

/// One line without spaces, from which `parse` gives back the same kinds and the same bits.
/// Throws Error for what JSON cannot spell: an infinity, a NaN, or a string that is not UTF-8.
std::string write(const Value& value);

}  // namespace xlaunch::json
