#pragma once

#include <cstdint>
#include <string>

#include "lib/contract/settings.h"

namespace xlaunch {

/// What becomes of a setting that nothing has set.
enum class Defaults : std::uint8_t { kCommentedOut, kWrittenOut, kLeftOut };

/// A config file that reads back as these settings, with every setting explained. With kLeftOut
/// it is as short as can be, and has no comments.
std::string settings_toml(const Settings& settings, Defaults defaults);

}  // namespace xlaunch
