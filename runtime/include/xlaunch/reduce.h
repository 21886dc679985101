#pragma once

#include <cstdint>

namespace xlaunch {

/// How the ranks' values are combined.
enum class Reduce : std::uint8_t { kSum, kMean, kMin, kMax, kProduct };

}  // namespace xlaunch
