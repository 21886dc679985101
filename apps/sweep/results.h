#pragma once

#include "apps/sweep/grid.h"
#include "apps/sweep/job_arrays.h"
#include "apps/sweep/matrix.h"

namespace xlaunch::sweep {

struct Results {
  Matrix matrix;
  std::string problems;  // why a run has no result, with its last lines, or a doubtful one
  bool is_complete = true;
};

/// What the runs' folders hold now.
Results collect_results(const Request& request, const std::vector<Run>& runs, const Queue& queue);

}  // namespace xlaunch::sweep
