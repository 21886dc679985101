#pragma once

#include "apps/common/options/run_options.h"
#include "apps/common/runs/run_folder.h"
#include "apps/sweep/request.h"

namespace xlaunch::sweep {

/// Also the most tasks that SLURM takes in one array, unless a site has changed that.
inline constexpr std::size_t kMostRuns = 1000;

/// One point of the grid.
struct Run {
  std::string name;                           // "attention=softmax,task=listops"
  std::map<std::string, std::string> values;  // of the axes that are not fixed
  CommandLine line;                           // as `xlaunch run` or `xlaunch slurm` would have it
  RunOptions options;
  RunSpec spec;
  Conditions conditions;
  RunFolder folder;
};

/// Every combination, the last axis changing fastest. Throws UsageError.
std::vector<Run> expand_grid(const Request& request, const Environment& environment);

}  // namespace xlaunch::sweep
