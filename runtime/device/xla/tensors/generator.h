#pragma once

#include <ATen/core/Generator.h>

#include "runtime/device/xla/graph/builder.h"

namespace xlaunch::detail::xla {

/// uint32 bits. Their key is drawn from that generator of the CPU's, or else from its default one,
/// so that `torch::manual_seed` and checkpoints reach them.
Value draw_bits(const std::optional<at::Generator>& generator, DimsRef shape);

}  // namespace xlaunch::detail::xla
