#pragma once

#include "runtime/exported/input_rules.h"
#include "runtime/exported/modes.h"
#include "xlaunch/exported.h"

namespace xlaunch::detail::exported {

/// An archive, ready to run.
struct Loaded {
  std::string file;
  std::shared_ptr<Program> program;
  InputRules inputs;
  std::shared_ptr<const std::vector<std::string>> output_names;
  std::vector<std::string> module_names;
  Modes modes;
  /// For each of the program's modes.
  std::vector<std::pair<Slot, const torch::nn::Module*>> mode_modules;
};

/// Errors do not name the file.
std::unique_ptr<Loaded> load(const std::filesystem::path& file, const ExportedOptions& options);

}  // namespace xlaunch::detail::exported
