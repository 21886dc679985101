#pragma once

#include <optional>
#include <string>
#include <vector>

#include "lib/base/file_descriptor.h"
#include "lib/base/host.h"

// TCP sockets. An address is numeric, such as 10.0.0.1 or fd00::1.
namespace xlaunch {

/// "host:port", with an IPv6 address in brackets.
std::string format_endpoint(const std::string& host, int port);

struct Resolved {
  std::vector<std::string> addresses;
  std::string error;  // when there is none
};
Resolved resolve(const std::string& host);
bool is_own_address(const std::string& address);

/// On `host` alone if it is loopback, else on every interface. Throws UsageError.
FileDescriptor listen_for_nodes(const std::string& host, int port);
/// Not open on failure; errno is EAGAIN if no connection was waiting.
FileDescriptor accept_from(const FileDescriptor& listener);
/// Non-blocking: a later read gives the result. Not open if it failed at once; see errno.
FileDescriptor begin_connecting(const std::string& address, int port);

/// Only an interface's first address counts, as that is the one that Gloo uses.
std::optional<std::string> interface_with_primary_address(const std::string& address);

inline constexpr const char* kSecretVariable = "XLAUNCH_JOB_SECRET";

/// 256 random bits in hexadecimal: a secret, or a challenge.
std::string random_token();

}  // namespace xlaunch
