#pragma once

#include <string>
#include <vector>

#include "lib/base/stack/raw_stack.h"

namespace xlaunch {

/// The stacks of one rank's threads as indented lines: the program's own frames, each with what it
/// called in a library. Samples at the same place in the program give the same text.
std::string describe_stacks(std::vector<RawStack> stacks);

}  // namespace xlaunch
