#pragma once

#include "lib/contract/settings.h"

namespace xlaunch {

inline int small_integer(const Settings& settings, std::string_view key) {
  return static_cast<int>(settings.integer(key));
}

inline std::string origin_of(const Settings& settings, std::string_view key) {
  return settings.origin(key).value_or(std::string(key));
}

}  // namespace xlaunch
