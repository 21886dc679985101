#pragma once

#include <filesystem>

#include "lib/base/environment.h"

namespace xlaunch::detail::xla {

/// Where torch_xla would load it from. Throws UsageError, of one line, if there is none.
std::filesystem::path find_libtpu(const Environment& environment);

}  // namespace xlaunch::detail::xla
