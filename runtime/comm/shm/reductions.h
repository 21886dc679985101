#pragma once

#include <c10/core/ScalarType.h>

#include "runtime/comm/shm/transport.h"
#include "xlaunch/reduce.h"

namespace xlaunch::detail::shm {

/// Half types are combined in fp32 and rounded once. Throws for a pair that makes no sense.
Reduction reduction_for(c10::ScalarType type, Reduce reduce);

}  // namespace xlaunch::detail::shm
