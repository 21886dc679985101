#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "lib/base/environment.h"
#include "lib/contract/settings.h"

// The names of tables, keys and variables, and suggestions for misspelt ones.
namespace xlaunch {

/// The two halves of "training.precision". A key with no dot has an empty table.
std::string_view table_of(std::string_view key);
std::string_view name_of(std::string_view key);

/// The tables of a config file in their usual order, "env" last.
std::vector<std::string> config_tables();

/// Null for a flag that is not a setting's.
const SettingSpec* find_setting_by_flag(std::string_view flag);

/// Lower case, with underscores for dashes and spaces.
std::string canonical_key(std::string_view key);

/// The message for a table or a key that does not exist, with what was probably meant.
std::string unknown_table_message(std::string_view table);
std::string unknown_key_message(std::string_view key);

/// Throws UsageError for an XLAUNCH_* variable that is nearly a setting's.
void refuse_misspelt_variables(const Environment& environment);

/// Whether a text setting is made of lines: an array in TOML, and a flag that may be repeated.
bool holds_lines(std::string_view key);

}  // namespace xlaunch
