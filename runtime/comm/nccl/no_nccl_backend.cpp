// Takes the place of nccl_backend.cpp when libtorch has no NCCL.
#include "lib/base/error.h"
#include "runtime/comm/backend.h"

namespace xlaunch::detail {

BackendHandle make_nccl_backend(const Rendezvous& /*rendezvous*/, c10::Device /*device*/) {
  throw UsageError(
      "this program was built without NCCL; build it against a CUDA libtorch with nccl.h at hand "
      "(scripts/build.sh --cuda), or run with --backend gloo");
}

}  // namespace xlaunch::detail
