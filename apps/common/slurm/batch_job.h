#pragma once

#include <string>
#include <vector>

#include "apps/common/options/run_options.h"
#include "apps/common/slurm/job_script.h"

namespace xlaunch::slurm {

/// The flags of `xlaunch slurm`.
const Syntax& command_syntax();

/// The job without `watched`, so the program need not exist yet. Throws UsageError.
BatchJob base_batch_job(const CommandLine& line, const RunOptions& options,
                        const Environment& environment);

/// Reads the config file and the program. Throws UsageError or ProgramError now for what would fail
/// after the wait in the queue, and adds what may fail to `notes`.
BatchJob make_batch_job(const CommandLine& line, const Environment& environment,
                        std::vector<std::string>& notes);

}  // namespace xlaunch::slurm
