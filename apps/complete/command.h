#pragma once

#include <string>
#include <vector>

namespace xlaunch {

using Dispatch = int (*)(const std::vector<std::string>& words);

/// `xlaunch --complete WORD...`, which the scripts in shells/ call: prints what the last word could
/// become, as lines of a candidate, a tab and a description. With no lines, the shell offers files.
/// The candidates come from the `--help` texts, which `dispatch` is asked for.
int complete_command(const std::vector<std::string>& words, Dispatch dispatch);

}  // namespace xlaunch
