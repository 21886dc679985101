#pragma once

#include <filesystem>
#include <functional>
#include <optional>

#include "lib/contract/settings.h"

namespace xlaunch {

/// The newest format of config file that this program reads, and the one that it writes.
inline constexpr int kConfigVersion = 1;

/// The file's settings, overridden by PET_* and then XLAUNCH_* variables; the caller adds flags. A
/// key set to its default gets no origin, so listing defaults changes nothing. Throws UsageError.
Settings load_settings(const std::optional<std::filesystem::path>& config_flag,
                       const Environment& environment);

/// The two halves of load_settings.
Settings read_chosen_config(const std::optional<std::filesystem::path>& config_flag,
                            const Environment& environment);
Settings apply_variables(const Settings& written, const Environment& environment);

/// Exactly what one file says.
Settings read_config_file(const std::filesystem::path& file);

/// Removes the PET_* and XLAUNCH_* variables that give settings.
void drop_launcher_variables(Environment& environment);

using SettingFilter = std::function<bool(const SettingSpec&, const std::string& origin)>;

/// A copy with the [env] table and only those explicit settings that the filter accepts.
Settings filter_settings(const Settings& settings, const SettingFilter& keeps);

}  // namespace xlaunch
