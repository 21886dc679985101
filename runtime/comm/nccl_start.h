#pragma once

#include "runtime/comm/backend.h"

namespace xlaunch::detail {

/// make_nccl_backend, with the time-out that NCCL's start-up lacks. The error names the ranks that
/// are missing, and their hosts as `host_of` gives them.
BackendHandle start_nccl(const Rendezvous& rendezvous, c10::Device device,
                         std::chrono::duration<double> timeout,
                         const std::function<std::string(int)>& host_of);

}  // namespace xlaunch::detail
