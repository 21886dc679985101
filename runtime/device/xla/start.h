#pragma once

#include <c10/core/Device.h>

#include <filesystem>

#include "runtime/device/xla/execution/reporter.h"

namespace xlaunch::detail::xla {

/// For tests that need no runtime: the plugin's first device, with no disk cache.
c10::Device start_alone(const std::filesystem::path& plugin);

}  // namespace xlaunch::detail::xla
