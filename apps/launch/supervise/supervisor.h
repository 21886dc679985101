#pragma once

#include <functional>

#include "apps/common/process/clock.h"
#include "apps/launch/supervise/event_loop.h"

namespace xlaunch {

/// Runs `work` under a watchdog, reports what it throws, and returns the exit code.
int supervise(const Settings& settings, const std::function<int(EventLoop&)>& work);

/// Runs a job on one node to its end, restarts included.
int run_single_node(const Job& job, EventLoop& loop);

/// A new folder for each launch, so that nodes and runs can share a --log-dir. None if no file is
/// to be written.
std::optional<std::filesystem::path> make_log_folder(const OutputOptions& output,
                                                     std::string run_id, Console& console);

inline constexpr Seconds kQuickFailure{30};
/// The back-off before a restart, after this many quick failures in a row.
Seconds restart_delay(int quick_failures);
std::string announce_restart(int restart, int max_restarts, Seconds delay);
inline constexpr const char* kRestartSkipped =
    "SIGUSR1 came while the failed ranks were being stopped, so they are not started again.";

}  // namespace xlaunch
