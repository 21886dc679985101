#pragma once

#include <cstdint>

#include "lib/contract/settings.h"

namespace xlaunch::slurm {

/// How long before its time limit the job is told to save; 0 for never. Throws UsageError for a
/// slurm.time that SLURM would not read, or that leaves no time to train.
std::int64_t seconds_to_save(const Settings& settings);

}  // namespace xlaunch::slurm
