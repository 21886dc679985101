#pragma once

#include <exception>
#include <memory>

namespace xlaunch::detail {

struct Job;

/// Explains an exception to the user and to the launcher. `job` may be null.
void report_failure(const std::exception& error, const Job* job);

/// Does that for one that reaches std::terminate too: from NCCL's watchdog, or outside `run`.
void report_uncaught_failures(const std::shared_ptr<const Job>& job);

/// Flushes the output first. `exit` would destroy statics under the threads that still run.
[[noreturn]] void exit_at_once(int code);

}  // namespace xlaunch::detail
