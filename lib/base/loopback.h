#pragma once

#include <string_view>

namespace xlaunch {

/// By its spelling alone, so that the launcher and every rank decide alike.
inline bool is_loopback(std::string_view host) {
  return host == "localhost" || host == "::1" || host.starts_with("127.");
}

}  // namespace xlaunch
