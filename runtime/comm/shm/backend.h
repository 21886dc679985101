#pragma once

#include "runtime/comm/backend.h"
#include "runtime/comm/shm/segment.h"

namespace xlaunch::detail {

BackendHandle make_shm_backend(std::unique_ptr<shm::Segment> segment,
                               std::chrono::milliseconds timeout);

}  // namespace xlaunch::detail
