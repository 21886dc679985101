#pragma once

#include <netdb.h>

#include <memory>
#include <string>

namespace xlaunch {

std::string host_name();
/// The number of cores that this process may run on. It ignores any cgroup quota.
int cores_in_affinity_mask();

/// By its spelling alone, so that the launcher and every rank decide alike.
inline bool is_loopback(std::string_view host) {
  return host == "localhost" || host == "::1" || host.starts_with("127.");
}

using Addresses = std::unique_ptr<addrinfo, decltype(&freeaddrinfo)>;
/// Null on failure, with getaddrinfo's code in `error`.
Addresses look_up(const std::string& host, int port, const addrinfo& hints, int* error = nullptr);
/// Such as 10.0.0.1 or fd00::1. Empty for any other kind of address.
std::string address_text(const sockaddr* address);
std::string local_address(int socket);
std::string peer_address(int socket);

}  // namespace xlaunch
