#pragma once

#include <filesystem>

#include "lib/base/environment.h"

namespace xlaunch::detail::xla {

/// Where torch_xla would load it from. Throws UsageError, of one line, if there is none.
std::filesystem::path find_libtpu(const Environment& environment);

/// The variables to set before a plugin is loaded; `load_plugin` does. What the user has set stays.
/// Any file may be libtpu, and other plugins ignore its variables.
Environment plugin_variables(const Environment& environment,
                             const std::filesystem::path& pci_devices = "/sys/bus/pci/devices");

}  // namespace xlaunch::detail::xla
