#pragma once

#include <limits>

#include "lib/base/environment.h"
#include "lib/base/error.h"
#include "lib/base/text.h"

namespace xlaunch {

/// `fallback` when the variable is unset. Throws UsageError when it is not from `min` to `max`.
inline int read_integer(const Environment& environment, std::string_view name, int fallback,
                        int min, int max = std::numeric_limits<int>::max()) {
  const auto text = lookup(environment, name);
  if (!text) return fallback;
  const auto value = parse_integer(trim(*text));
  if (!value || *value < min || *value > max) {
    const bool has_max = max < std::numeric_limits<int>::max();
    throw UsageError(concat(name, " is ", quote(*text), ", but must be a whole number from ", min,
                            has_max ? concat(" to ", max) : " up"));
  }
  return static_cast<int>(*value);
}

}  // namespace xlaunch
