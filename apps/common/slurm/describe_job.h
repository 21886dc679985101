#pragma once

#include <string>
#include <vector>

#include "apps/common/options/run_options.h"
#include "apps/common/slurm/job_script.h"

namespace xlaunch::slurm {

/// The flags of `xlaunch slurm`.
const Syntax& command_syntax();

/// The job without `watched`, for which the program must be read. Throws UsageError.
BatchJob outline_job(const CommandLine& line, const RunOptions& options,
                     const Environment& environment);

/// Reads the config file and the program. Refuses now, with UsageError or ProgramError, what would
/// fail only after the wait in the queue; what merely may fail is added to `notes`.
BatchJob describe_job(const CommandLine& line, const Environment& environment,
                      std::vector<std::string>& notes);

}  // namespace xlaunch::slurm
