#pragma once

#include <array>
#include <string>

#include "runtime/device/xla/graph/program.h"

namespace xlaunch::detail::xla {

/// The version of StableHLO that `serialize` writes. A plugin must say that it reads it.
inline constexpr std::array<std::int64_t, 3> kStablehloVersion{1, 0, 0};

/// As a portable artifact: versioned bytecode, which later releases of StableHLO promise to read.
std::string serialize(const Program& program);

}  // namespace xlaunch::detail::xla
