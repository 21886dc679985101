#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "lib/contract/settings.h"

namespace xlaunch {

struct Imported {
  Settings settings;
  std::vector<std::string> notes;  // what was left out, and why that is harmless
};

/// `accelerate launch`'s default config file. Throws UsageError if it is absent.
std::filesystem::path default_accelerate_config(const Environment& environment);

/// Throws a UsageError that names every key which has no equivalent and would change the run.
Imported import_accelerate_config(const std::filesystem::path& file);

}  // namespace xlaunch
