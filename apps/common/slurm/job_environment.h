#pragma once

#include "lib/base/environment.h"

namespace xlaunch::slurm {

/// Without what describes the job, step or launcher that this process may itself be running under.
Environment without_parent_job(Environment environment);

}  // namespace xlaunch::slurm
