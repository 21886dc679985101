// The only file that may see gloo_shim/.
#include <unistd.h>

#include <csignal>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>

#include "lib/base/environment.h"
#include "lib/base/text.h"
#include "runtime/comm/backend.h"

namespace xlaunch::detail {
namespace {

/// Gloo's write to a peer that has gone must fail, not kill this rank, which would then be blamed.
/// It takes a handler, as the rank's children would go on ignoring an ignored signal.
void survive_closed_sockets() {
  struct sigaction action{};
  sigaction(SIGPIPE, nullptr, &action);
  if (action.sa_handler != SIG_DFL) return;
  static const pid_t rank = getpid();
  action.sa_flags = SA_RESTART;
  action.sa_handler = [](int signal) {
    if (getpid() == rank) return;
    (void)std::signal(signal, SIG_DFL);
    (void)std::raise(signal);
  };
  sigaction(SIGPIPE, &action, nullptr);
}

}  // namespace

BackendHandle make_gloo_backend(const Rendezvous& rendezvous, const std::string& address) {
  survive_closed_sockets();
  using Gloo = c10d::ProcessGroupGloo;
  auto options = Gloo::Options::create(rendezvous.timeout);
  if (const auto names = lookup(current_environment(), "GLOO_SOCKET_IFNAME")) {
    for (const auto& name : split(*names, ',')) {
      options->devices.push_back(Gloo::createDeviceForInterface(name));
    }
  } else {
    options->devices.push_back(address.empty() ? Gloo::createDefaultDevice()
                                               : Gloo::createDeviceForHostname(address));
  }
  options->threads = 2 * static_cast<int>(options->devices.size());
  return share(
      c10::make_intrusive<Gloo>(rendezvous.store, rendezvous.rank, rendezvous.size, options));
}

}  // namespace xlaunch::detail
