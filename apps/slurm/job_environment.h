#pragma once

#include "lib/base/environment.h"

namespace xlaunch::slurm {

/// Without what describes the job, step or launcher that this process may itself be running under.
Environment without_parent_job(Environment environment);

/// Without the variables that give settings, which would override those in a job's script.
Environment without_settings(Environment environment);

}  // namespace xlaunch::slurm
