#pragma once

#include "runtime/device/xla/graph/program.h"
#include "runtime/device/xla/stablehlo/vhlo.h"

namespace xlaunch::detail::xla {

/// The program's nodes as operations of VHLO, in a block that takes `parameters` and returns the
/// program's outputs.
Block function_body(Vhlo& vhlo, const Program& program, c10::ArrayRef<TypeId> parameters);

}  // namespace xlaunch::detail::xla
