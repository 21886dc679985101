#pragma once

#include "runtime/profile/timeline.h"

namespace xlaunch::detail {

struct RankTimes {
  std::string host;
  PhaseTimes times;  // microseconds in an average update
};

/// Lines with each phase's share, and among several ranks the slowest and why.
std::string summarize_phases(const std::vector<RankTimes>& ranks);

}  // namespace xlaunch::detail
