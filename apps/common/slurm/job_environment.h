#pragma once

#include "lib/base/environment.h"

namespace xlaunch::slurm {

/// Removes the variables of any job, step or launcher that this process itself runs under.
Environment without_parent_job(Environment environment);

}  // namespace xlaunch::slurm
