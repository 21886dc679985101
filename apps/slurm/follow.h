#pragma once

#include "apps/common/slurm/submit.h"
#include "lib/base/environment.h"

namespace xlaunch::slurm {

/// Copies the job's log to standard output, through its requeues, and returns its exit code.
int follow(const SubmittedJob& job, const Environment& environment);

}  // namespace xlaunch::slurm
