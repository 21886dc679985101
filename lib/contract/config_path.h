#pragma once

#include <filesystem>
#include <optional>

#include "lib/base/environment.h"

namespace xlaunch {

/// The file that applies without `--config`: `XLAUNCH_CONFIG` (whether or not it exists), else
/// `./xlaunch.toml`, else `$XDG_CONFIG_HOME/xlaunch/config.toml`.
std::optional<std::filesystem::path> find_config_file(const Environment& environment);

}  // namespace xlaunch
