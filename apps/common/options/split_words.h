#pragma once

#include <CLI/CLI.hpp>
#include <string>
#include <vector>

#include "apps/common/options/translation.h"

namespace xlaunch {

/// Our flags, normalised for CLI11, and the words that CLI11 must never see.
struct SplitWords {
  std::vector<std::string> ours;
  std::vector<GivenFlag> others;
  std::vector<std::string> program;
};

/// `app` declares our flags. Throws UsageError for a flag that is unknown or lacks its value.
SplitWords split_at_program(const CLI::App& app, const std::vector<std::string>& words);

inline std::string long_name(std::string_view name) { return "--" + std::string(name); }

}  // namespace xlaunch
