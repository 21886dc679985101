#pragma once

#include <string>
#include <vector>

#include "lib/base/stack/raw_stack.h"

namespace xlaunch {

struct Frame {
  RawFrame raw;
  std::string symbol;
  std::string function;  // that, with no parameters or template arguments; empty if unknown
  std::string file;      // empty without debug information
  unsigned line = 0;
  bool is_library = false;  // libtorch's, the system's, the standard library's or xlaunch's
};

/// Innermost first, with a frame for each inlined call.
std::vector<Frame> resolve_frames(const RawStack& stack);

}  // namespace xlaunch
