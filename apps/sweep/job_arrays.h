#pragma once

#include "apps/common/slurm/job_script.h"
#include "apps/common/slurm/queue.h"
#include "apps/sweep/grid.h"

namespace xlaunch::sweep {

using slurm::Queue;

/// Asks SLURM only if some unfinished run was submitted to it. Throws when it does not answer.
Queue read_queue(const std::vector<Run>& runs, const Environment& environment);

/// Returns when none of the runs is in the queue.
void wait_for_queue(const std::vector<Run>& runs, const Environment& environment);

/// Runs that ask the same of SLURM, as one job array.
struct JobArray {
  slurm::BatchJob job;
  std::vector<const Run*> runs;  // by index
  std::string token;             // by which its tasks are found in the queue
};

/// Throws UsageError for a run that no array could hold.
void check_for_slurm(const std::vector<Run>& runs, const Environment& environment);

/// For the runs with these indices. Throws UsageError and ProgramError.
std::vector<JobArray> plan_arrays(const Request& request, const std::vector<Run>& runs,
                                  const std::vector<std::size_t>& pending,
                                  const Environment& environment);

void submit_array(const JobArray& array, const Environment& environment);

}  // namespace xlaunch::sweep
