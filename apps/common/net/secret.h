#pragma once

#include <string>

namespace xlaunch {

inline constexpr const char* kSecretVariable = "XLAUNCH_JOB_SECRET";

/// 256 random bits in hexadecimal: a secret, or a challenge.
std::string random_token();

}  // namespace xlaunch
