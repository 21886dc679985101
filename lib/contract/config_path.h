#pragma once

#include <filesystem>
#include <optional>

#include "lib/base/environment.h"

namespace xlaunch {

/// `$XDG_CONFIG_HOME/xlaunch/config.toml`, or nothing for a user with no home.
std::optional<std::filesystem::path> user_config_path(const Environment& environment);

/// The file that applies without `--config`: `XLAUNCH_CONFIG` (whether or not it exists), else
/// `./xlaunch.toml`, else the user's own.
std::optional<std::filesystem::path> find_config_file(const Environment& environment);

}  // namespace xlaunch
