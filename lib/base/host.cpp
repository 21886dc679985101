#include "lib/base/host.h"

#include <sched.h>
#include <sys/utsname.h>

#include <algorithm>
#include <array>
#include <thread>
#include <vector>

namespace xlaunch {
namespace {

std::string end_of(int socket, decltype(&getsockname) ask) {
  sockaddr_storage storage{};
  socklen_t size = sizeof storage;
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  return ask(socket, address, &size) == 0 ? address_text(address) : "";
}

}  // namespace

std::string host_name() {
  utsname system{};
  uname(&system);
  return system.nodename;
}

int cores_in_affinity_mask() {
  std::vector<cpu_set_t> mask(16);  // one cpu_set_t is too small beyond 1024 cores
  const std::size_t bytes = mask.size() * sizeof(cpu_set_t);
  if (sched_getaffinity(0, bytes, mask.data()) == 0) return CPU_COUNT_S(bytes, mask.data());
  return static_cast<int>(std::max(1U, std::thread::hardware_concurrency()));
}

Addresses look_up(const std::string& host, int port, const addrinfo& hints, int* error) {
  addrinfo* found = nullptr;
  const int result = getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &found);
  if (error != nullptr) *error = result;
  return {found, freeaddrinfo};
}

std::string address_text(const sockaddr* address) {
  if (address == nullptr || (address->sa_family != AF_INET && address->sa_family != AF_INET6)) {
    return {};
  }
  const socklen_t size = address->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
  std::array<char, NI_MAXHOST> name{};
  getnameinfo(address, size, name.data(), name.size(), nullptr, 0, NI_NUMERICHOST);
  const std::string text = name.data();
  // A dual-stack socket shows IPv4 as a mapped address.
  const bool is_mapped = text.starts_with("::ffff:") && text.find('.') != std::string::npos;
  return is_mapped ? text.substr(text.rfind(':') + 1) : text;
}

std::string local_address(int socket) { return end_of(socket, getsockname); }
std::string peer_address(int socket) { return end_of(socket, getpeername); }

}  // namespace xlaunch
