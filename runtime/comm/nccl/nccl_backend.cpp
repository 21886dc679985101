// The only file that needs CUDA's headers.
#if __has_include(<torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>)
#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>
using NcclGroup = c10d::ProcessGroupNCCL;
#else  // libtorch 2.16 has only its successor
#include <torch/csrc/distributed/c10d/nccl2/ProcessGroupNCCL.hpp>
using NcclGroup = c10d::nccl2::ProcessGroupNCCL;
#endif

#include "runtime/comm/backend.h"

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
