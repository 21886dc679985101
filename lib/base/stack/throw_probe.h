#pragma once

#include <exception>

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

/// In a handler after a probe: where the exception was thrown.
const CapturedStack& stack_of_throw();

/// An exception on its way to another thread, with the stack of its throw.
struct CarriedException {
  /// In a handler after a probe.
  static CarriedException current() { return {std::current_exception(), stack_of_throw()}; }
  [[noreturn]] void rethrow() const;

  std::exception_ptr error;
  CapturedStack stack;
};

}  // namespace xlaunch
