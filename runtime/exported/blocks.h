#pragma once

#include "runtime/exported/dataflow.h"

namespace xlaunch::detail::exported {

/// Makes a block of each outermost call of the modules that ExportedOptions::recompute names. It
/// comes after free_after_last_use.
void plan_blocks(Program& program, const Dataflow& flow, const std::vector<std::string>& patterns);

}  // namespace xlaunch::detail::exported
