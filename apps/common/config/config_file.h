#pragma once

#include <filesystem>
#include <functional>
#include <optional>

#include "lib/contract/settings.h"

namespace xlaunch {

/// The newest format of config file that this program reads, and the one that it writes.
inline constexpr int kConfigVersion = 1;

/// The settings of the file, then of PET_* and XLAUNCH_* variables; the caller adds flags.
/// `config_flag` is the value of --config. Throws UsageError with file, line and key.
/// A key that the file gives its default value has no origin, so listing defaults changes nothing.
Settings load_settings(const std::optional<std::filesystem::path>& config_flag,
                       const Environment& environment);

/// Exactly what one file says.
Settings read_config_file(const std::filesystem::path& file);

/// Removes the variables that give settings, for a launcher whose settings come another way.
void drop_launcher_variables(Environment& environment);

using SettingFilter = std::function<bool(const SettingSpec&, const std::string& origin)>;

/// The [env] table, and those of the given settings that the filter keeps.
Settings filter_settings(const Settings& settings, const SettingFilter& keeps);

}  // namespace xlaunch
