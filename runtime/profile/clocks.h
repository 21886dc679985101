#pragma once

#include "runtime/comm/communicator.h"

namespace xlaunch::detail {

/// Each rank gives a `profile_time` of its own. Returns the earliest of those moments, on this
/// rank's clock, however far the hosts' clocks are apart. Collective.
std::int64_t earliest_on_own_clock(const Communicator& ranks, std::int64_t time);

}  // namespace xlaunch::detail
