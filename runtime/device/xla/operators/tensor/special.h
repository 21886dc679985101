#pragma once

#include "runtime/device/xla/graph/builder.h"

namespace xlaunch::detail::xla {

/// Of fp32 or fp64, to a few units in fp32's last place.
Value erf(const Value& x);

}  // namespace xlaunch::detail::xla
