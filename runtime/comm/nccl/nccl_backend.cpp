// The only file that needs CUDA's headers.
#include "runtime/comm/backend.h"
#include "runtime/torch_compat/nccl.h"

namespace xlaunch::detail {

BackendHandle make_nccl_backend(const Rendezvous& rendezvous, c10::Device device) {
  auto options = NcclGroup::Options::create();
  options->timeout = rendezvous.timeout;
  auto nccl =
      c10::make_intrusive<NcclGroup>(rendezvous.store, rendezvous.rank, rendezvous.size, options);
  // Connect now, so that a failure shows at start-up.
  nccl->setBoundDeviceId(device);
  nccl->eagerConnectSingleDevice(device);
  return share(std::move(nccl));
}

}  // namespace xlaunch::detail
