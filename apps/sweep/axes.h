#pragma once

#include <string>
#include <vector>

#include "apps/common/options/command_line.h"
#include "lib/contract/settings.h"

// What a sweep varies. All of these throw UsageError.
namespace xlaunch::sweep {

/// An argument of the program, or a setting, with the values that it takes.
struct Axis {
  std::string name;  // a setting's is its key without the table
  std::vector<std::string> values;
  std::string origin;                    // "--arg" or "FILE:LINE"
  const SettingSpec* setting = nullptr;  // null for an argument
  bool is_switch = false;                // the values are "true" and "false"
  bool is_fixed = false;                 // one value, which names no folder and no row
};

/// Takes a key with or without its table, or a flag.
Axis setting_axis(std::string_view name, std::vector<std::string> values, std::string origin);

/// The sweep file's axes and those of the flags together, checked.
std::vector<Axis> merge_axes(std::vector<Axis> of_file, const CommandLine& line);

/// The name of the axis that `wanted` means, or else of the last that is not fixed.
std::string choose_columns(const std::optional<FlagValue>& wanted, const std::vector<Axis>& axes);

}  // namespace xlaunch::sweep
