#pragma once

#include <optional>
#include <string>

#include "lib/contract/settings.h"

// The files of the XLA device. These take a plan's settings, in which the device is resolved.
namespace xlaunch {

/// Makes the paths absolute, as a program may change folder, and drops a plugin that is not used.
void resolve_xla_paths(Settings& settings);

/// Why the plugin cannot be read on this machine. What is in it is for the ranks to judge.
std::optional<std::string> check_pjrt_plugin(const Settings& settings);

}  // namespace xlaunch
