#pragma once

#include <exception>

#include "lib/contract/status_page.h"

namespace xlaunch::detail {

/// From now on a crash shows this rank's stack, and the launcher can ask for it.
void report_stacks(StatusPage& status, int rank);

/// For an exception that has passed a ThrowProbe: shows where it was thrown, if that can help.
void report_stack_of(const std::exception& error);

}  // namespace xlaunch::detail
