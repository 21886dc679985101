// The only file that may see gloo_shim/.
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>

#include "lib/environment.h"
#include "lib/text.h"
#include "runtime/comm/backends.h"

namespace xlaunch::detail {

BackendHandle make_gloo_backend(const Meeting& meeting, const std::string& address) {
  using Gloo = c10d::ProcessGroupGloo;
  auto options = Gloo::Options::create(meeting.timeout);
  if (const auto names = lookup(current_environment(), "GLOO_SOCKET_IFNAME")) {
    for (const auto& name : split(*names, ',')) {
      options->devices.push_back(Gloo::createDeviceForInterface(name));
    }
  } else {
    options->devices.push_back(address.empty() ? Gloo::createDefaultDevice()
                                               : Gloo::createDeviceForHostname(address));
  }
  options->threads = 2 * static_cast<int>(options->devices.size());
  return share(c10::make_intrusive<Gloo>(meeting.store, meeting.rank, meeting.size, options));
}

}  // namespace xlaunch::detail
