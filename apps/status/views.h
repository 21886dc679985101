#pragma once

#include "apps/status/overview.h"

// Each gives whole lines, which are safe on a terminal.
namespace xlaunch::status {

/// A page about one run, or a table of several, laid out for that many columns.
std::string as_text(const Overview& overview, std::size_t width);

/// One line about a run, for a stream of updates.
std::string as_line(const Run& run);

/// One object on one line.
std::string as_json(const Overview& overview);

}  // namespace xlaunch::status
