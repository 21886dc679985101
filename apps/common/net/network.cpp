#include "apps/common/net/network.h"

#include <ifaddrs.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

#include <set>

#include "lib/base/error.h"
#include "lib/base/text.h"

#include <sys/random.h>
#include <boost/hash2/digest.hpp>

namespace xlaunch {
namespace {

void set_option(const FileDescriptor& socket, int level, int option, int value) {
  setsockopt(socket.get(), level, option, &value, sizeof value);
}

/// Opens a socket for the address, and closes it again if `use` fails; errno then says why.
template <typename Use>
FileDescriptor open_for(const std::string& address, int port, Use use) {
  const Addresses found =
      look_up(address, port, {.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM});
  if (!found) {
    errno = EADDRNOTAVAIL;
    return {};
  }
  FileDescriptor opened(socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (!opened.is_open()) return {};
  // Rank 0 will bind the same port while our connections are still on it.
  set_option(opened, SOL_SOCKET, SO_REUSEADDR, 1);
  set_option(opened, IPPROTO_TCP, TCP_NODELAY, 1);
  if (found->ai_family == AF_INET6) set_option(opened, IPPROTO_IPV6, IPV6_V6ONLY, 0);
  if (!use(opened.get(), *found)) opened.close();
  return opened;
}

bool bind_to(int socket, const addrinfo& address) {
  return bind(socket, address.ai_addr, address.ai_addrlen) == 0;
}

FileDescriptor listen_on(const std::string& address, int port) {
  return open_for(address, port, [](int socket, const addrinfo& found) {
    return bind_to(socket, found) && listen(socket, SOMAXCONN) == 0;
  });
}

}  // namespace

std::string format_endpoint(const std::string& host, int port) {
  return host.find(':') == std::string::npos ? concat(host, ':', port)
                                             : concat('[', host, "]:", port);
}

Resolved resolve(const std::string& host) {
  int error = 0;
  const Addresses found = look_up(host, 0, {.ai_socktype = SOCK_STREAM}, &error);
  Resolved resolved{.error = error == 0 ? "" : gai_strerror(error)};
  for (const addrinfo* entry = found.get(); entry != nullptr; entry = entry->ai_next) {
    resolved.addresses.push_back(address_text(entry->ai_addr));
  }
  return resolved;
}

bool is_own_address(const std::string& address) { return open_for(address, 0, bind_to).is_open(); }

FileDescriptor listen_for_nodes(const std::string& host, int port) {
  FileDescriptor listener;
  if (is_loopback(host)) {
    listener = listen_on(host == "localhost" ? "127.0.0.1" : host, port);
  } else {
    listener = listen_on("::", port);
    if (!listener.is_open() && errno != EADDRINUSE) listener = listen_on("0.0.0.0", port);
  }
  if (listener.is_open()) return listener;
  const std::string why = error_text(errno);
  throw UsageError(concat("cannot listen on port ", port, " (", why,
                          "); choose another with --master-port, on every node"));
}

FileDescriptor accept_from(const FileDescriptor& listener) {
  return FileDescriptor(accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC));
}

FileDescriptor begin_connecting(const std::string& address, int port) {
  return open_for(address, port, [](int socket, const addrinfo& found) {
    if (connect(socket, found.ai_addr, found.ai_addrlen) != 0 && errno != EINPROGRESS) return false;
    // A local socket whose ephemeral port equals the target port connects to itself.
    sockaddr_storage own{};
    socklen_t size = sizeof own;
    getsockname(socket, reinterpret_cast<sockaddr*>(&own), &size);
    errno = ECONNREFUSED;
    return std::string_view(reinterpret_cast<const char*>(&own), size) !=
           std::string_view(reinterpret_cast<const char*>(found.ai_addr), found.ai_addrlen);
  });
}

std::optional<std::string> interface_with_primary_address(const std::string& address) {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) return std::nullopt;
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owner(first, freeifaddrs);
  std::set<std::string> seen;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    const std::string text = address_text(entry->ifa_addr);
    if (!text.empty() && seen.insert(entry->ifa_name).second && text == address) {
      return entry->ifa_name;
    }
  }
  return std::nullopt;
}

std::string random_token() {
  boost::hash2::digest<32> bits;
  checked(static_cast<int>(getrandom(bits.data(), bits.size(), 0)), "cannot get random bytes");
  return to_string(bits);
}

}  // namespace xlaunch
