#pragma once

#include <string>

#include "apps/status/run_status.h"

namespace xlaunch::status {

std::string_view state_name(RunState state);

/// With 5 significant digits, but a count in full.
std::string format_value(double value);

/// "42s", "3m 05s", "2h 10m" or "3d 4h".
std::string format_duration(double seconds);

/// "12.5 steps/s", or "40 s/step".
std::string format_rate(double steps_per_second);

/// A curve of at most `width` characters. A column shows the mean of its values, or their spike.
std::string sparkline(const Series& series, std::size_t width);

}  // namespace xlaunch::status
