#pragma once

#include "runtime/exported/dataflow.h"

namespace xlaunch::detail::exported {

/// A mode in which a module cannot do what it would in Python.
struct RefusedMode {
  Slot mode;
  bool is_training;
  std::string message;
};

struct Modes {
  bool starts_in_training = true;
  std::vector<RefusedMode> refused;
};

/// Export fixes each training flag. This makes those that were on follow their module's mode.
Modes follow_modes(Program& program, const Dataflow& flow);

}  // namespace xlaunch::detail::exported
