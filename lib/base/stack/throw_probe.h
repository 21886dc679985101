#pragma once

#include "lib/base/stack/capture.h"

namespace xlaunch {

/// As the first handler of a `try`, `catch (const ThrowProbe&)` catches nothing, and takes the
/// stack of each exception that gets so far, before any frame is unwound. An exception that is
/// caught further in costs nothing more.
struct ThrowProbe {
  ThrowProbe() = delete;
  /// Never defined, so that the compiler leaves the type's type_info to throw_probe.cpp.
  virtual ~ThrowProbe();
};

/// Of the last exception that reached a probe in this thread.
const CapturedStack& stack_of_throw();

}  // namespace xlaunch
