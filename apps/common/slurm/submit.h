#pragma once

#include <filesystem>
#include <string>

#include "apps/common/slurm/job_script.h"
#include "lib/base/environment.h"

namespace xlaunch::slurm {

struct SubmittedJob {
  std::string id;
  std::string cluster;  // empty for the local one
  std::filesystem::path log;
};

/// Makes the log folder and hands the script to sbatch. The job gets `environment`, less its
/// settings and what belongs to a parent job. Throws UsageError when SLURM refuses.
SubmittedJob submit(const BatchJob& job, const Environment& environment);

/// Removes the variables of any job, step or launcher that this process itself runs under.
Environment without_parent_job(Environment environment);

}  // namespace xlaunch::slurm
