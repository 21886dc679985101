#pragma once

#include <filesystem>

#include "runtime/profile/timeline.h"

// Chrome's Trace Event Format, in whole microseconds, so that no reader rounds a slice out of the
// one around it.
namespace xlaunch::detail {

/// One rank's process. `zero` is the time on its clock at which the trace begins. Tracks keep the
/// order in which they first appear.
std::string trace_events(int rank, const std::string& host, std::vector<TraceSlice> slices,
                         std::int64_t zero);

void write_trace(const std::filesystem::path& file, const std::vector<std::string>& of_ranks);

}  // namespace xlaunch::detail
