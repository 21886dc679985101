#pragma once

#include "runtime/exported/program.h"

namespace xlaunch::detail::exported {

/// Runs all nodes. The values start with the device, the state, the modes and the inputs.
void interpret(const std::shared_ptr<const Program>& program, Values& values);

}  // namespace xlaunch::detail::exported
