#pragma once

#include <filesystem>
#include <optional>

#include "lib/settings.h"

namespace xlaunch {

/// The settings of the file, then of PET_* and XLAUNCH_* variables; the caller adds flags.
/// `config_flag` is the value of --config. Throws UsageError with file, line and key.
Settings load_settings(const std::optional<std::filesystem::path>& config_flag,
                       const Environment& environment);

}  // namespace xlaunch
