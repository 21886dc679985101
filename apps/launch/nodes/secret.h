#pragma once

#include <string>
#include <string_view>

namespace xlaunch {

inline constexpr const char* kSecretVariable = "XLAUNCH_JOB_SECRET";

/// 256 random bits in hexadecimal: a secret, or a challenge.
std::string random_token();

/// Shows that one side of one connection knows the secret, and tells nothing else of it.
struct Proof {
  std::string_view secret;
  std::string_view side;
  std::string_view coordinator_challenge;
  std::string_view node_challenge;

  [[nodiscard]] std::string text() const;
  /// Takes the same time wherever the two differ.
  [[nodiscard]] bool matches(std::string_view offered) const;
};

}  // namespace xlaunch
