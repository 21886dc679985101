#pragma once

#include <csignal>
#include <string>

#include "lib/base/stack/capture.h"

// A rank's end of the stack traces. It is process-wide, as signal handlers are.
namespace xlaunch {

/// Asks a thread for its stack. A process with no handler for it ignores it.
inline constexpr int kSampleSignal = SIGURG;

/// From now on a crash leaves its stack in the launcher's `file`, or with none on standard error,
/// and then ends the process as it would have. A signal that has a handler keeps it. Only the first
/// call in a process acts. Returns that call's thread if kSampleSignal is answered, and else 0.
pid_t start_stack_reports(const std::string& file, int rank);

/// Reports where an exception was thrown, in the same way. It does nothing before that call.
void report_thrown_stack(const CapturedStack& stack);

/// For an abort that is about to come, and is no fault of this rank's code.
void omit_crash_stack();

}  // namespace xlaunch
