#pragma once

#include <optional>
#include <string>
#include <vector>

#include "lib/base/file_descriptor.h"

// TCP sockets. An address is text in numbers, such as 10.0.0.1 or fd00::1.
namespace xlaunch {

/// "host:port", with an IPv6 address in brackets.
std::string name_endpoint(const std::string& host, int port);

struct Resolved {
  std::vector<std::string> addresses;
  std::string error;  // when there is none
};
Resolved resolve(const std::string& host);
bool is_own_address(const std::string& address);

/// On `host` alone if it is loopback, else on every interface. Throws UsageError.
FileDescriptor listen_as(const std::string& host, int port);
/// Not open if nobody waits, or errno has another reason.
FileDescriptor accept_from(const FileDescriptor& listener);
/// Returns at once; reading tells how it went. Not open if it has already failed, as errno says.
FileDescriptor begin_connecting(const std::string& address, int port);

/// Empty for a socket that is not TCP.
std::string local_address(int socket);
std::string peer_address(int socket);

/// The interface that has this as its first address, which is the one that Gloo would take.
std::optional<std::string> interface_led_by(const std::string& address);

}  // namespace xlaunch
