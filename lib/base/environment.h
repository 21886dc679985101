#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

namespace xlaunch {

/// Variables as a value, so that what depends on them stays a pure function.
using Environment = std::map<std::string, std::string, std::less<>>;

Environment current_environment();

/// Nothing when the variable is unset or blank.
std::optional<std::string> lookup(const Environment& environment, std::string_view name);

}  // namespace xlaunch
