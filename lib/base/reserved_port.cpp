#include "lib/base/reserved_port.h"

#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <cstddef>

#include "lib/base/error.h"
#include "lib/base/text.h"

namespace xlaunch {
namespace {

FileDescriptor open_socket(int family) {
  return FileDescriptor(
      checked(socket(family, SOCK_STREAM | SOCK_CLOEXEC, 0), "cannot open a socket"));
}

int bind_loopback(const FileDescriptor& socket, int port) {
  const sockaddr_in address{.sin_family = AF_INET,
                            .sin_port = htons(static_cast<std::uint16_t>(port)),
                            .sin_addr = {htonl(INADDR_LOOPBACK)}};
  return bind(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address);
}

void allow_sharing(const FileDescriptor& socket) {
  const int on = 1;
  checked(setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on),
          "cannot share a port");
}

}  // namespace

ReservedPort::ReservedPort() : socket_(open_socket(AF_INET)), claim_(open_socket(AF_UNIX)) {}

// Two launchers can both bind a port with SO_REUSEADDR, but not this abstract socket. Like the
// port, it belongs to the network namespace, and is freed when its process exits.
bool ReservedPort::claim() {
  const std::string name = concat('\0', "xlaunch-port-", number_);
  sockaddr_un address{.sun_family = AF_UNIX};
  std::ranges::copy(name, std::begin(address.sun_path));
  const auto size = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + name.size());
  return bind(claim_.get(), reinterpret_cast<const sockaddr*>(&address), size) == 0 ||
         errno != EADDRINUSE;
}

ReservedPort ReservedPort::any_free() {
  ReservedPort port;
  checked(bind_loopback(port.socket_, 0), "cannot get a free port on 127.0.0.1");
  allow_sharing(port.socket_);  // only now, so that the system picked one that nobody shares
  sockaddr_in address{};
  socklen_t size = sizeof address;
  checked(getsockname(port.socket_.get(), reinterpret_cast<sockaddr*>(&address), &size),
          "cannot read a port's number");
  port.number_ = ntohs(address.sin_port);
  port.claim();
  return port;
}

ReservedPort ReservedPort::exactly(int number) {
  ReservedPort port;
  port.number_ = number;
  allow_sharing(port.socket_);  // first, as an earlier job's connections may be in TIME_WAIT
  std::string error;
  if (bind_loopback(port.socket_, number) != 0) {
    error = error_text(errno);
  } else if (!port.claim()) {
    error = "another xlaunch job has it";
  }
  if (!error.empty()) {
    throw UsageError(concat("cannot use port ", number, " (", error,
                            "); choose another with --master-port, or on one node leave it out"));
  }
  return port;
}

}  // namespace xlaunch
