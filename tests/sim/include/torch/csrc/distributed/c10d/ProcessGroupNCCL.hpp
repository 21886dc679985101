// Takes the place of libtorch's header, so that runtime/comm/nccl/nccl_backend.cpp runs as it is.
#pragma once

#include "tests/sim/nccl.h"

namespace c10d {
using ProcessGroupNCCL = sim::ProcessGroupNCCL;
}
