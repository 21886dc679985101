#pragma once

#include <string_view>
#include <vector>

namespace xlaunch {

/// A flag of `xlaunch run`.
struct RunFlag {
  std::string_view name;
  char letter = '\0';
  std::string_view value_name;  // empty for a switch
  std::string_view group;       // its heading in --help
  std::string_view help;
  std::string_view refusal;  // for a flag of torchrun's that cannot be honoured: what to do instead
  bool in_torchrun = false;  // PET_<NAME> sets it too
  bool repeats = false;
  bool needs_full_name = false;  // so that it takes no prefix from an older flag
  bool needs_terminal = false;   // so only `xlaunch run` itself takes it
};

/// The flags that are not rows of the settings table: they describe one launch, not a set-up.
const std::vector<RunFlag>& run_flags();

}  // namespace xlaunch
