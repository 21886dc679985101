#pragma once

#include <ATen/core/Generator.h>

#include "runtime/device/xla/graph/builder.h"

namespace xlaunch::detail::xla {

/// uint32 bits from that generator, or else from the device's own, which moves on past them.
Value draw_bits(const std::optional<at::Generator>& generator, DimsRef shape);

}  // namespace xlaunch::detail::xla
