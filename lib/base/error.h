#pragma once

#include <stdexcept>

namespace xlaunch {

/// A bad flag, variable or config file. The message says what to do about it.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

inline constexpr int kExitFailure = 1;
inline constexpr int kExitUsage = 2;
inline constexpr int kExitPreempted = 75;  // with the state saved
inline constexpr int kExitHang = 124;

}  // namespace xlaunch
