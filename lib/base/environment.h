#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace xlaunch {

/// Variables as a value, so that what depends on them stays a pure function.
using Environment = std::map<std::string, std::string, std::less<>>;

Environment current_environment();
/// This process's arguments, its own name first; none without /proc.
std::vector<std::string> current_command();

/// Nothing when the variable is unset or blank.
std::optional<std::string> lookup(const Environment& environment, std::string_view name);

}  // namespace xlaunch
