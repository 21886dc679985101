#pragma once

#include <optional>
#include <string>

#include "lib/base/environment.h"
#include "lib/contract/settings.h"
#include "lib/contract/worker_env.h"

namespace xlaunch {

/// One of the processes that a starter, such as srun, mpirun or pbsdsh, has started.
struct SchedulerTask {
  std::string starter;
  /// With an empty `master_addr` where the starter does not tell it. The port and the run id are
  /// made from the job's id, so that all tasks agree on them and two jobs rarely do.
  WorkerPlace place;
};

/// Nothing in a batch or interactive shell, or where RANK is set: those only inherit the variables.
/// Throws UsageError when they are partial, contradict each other, or are an unknown starter's.
std::optional<SchedulerTask> find_scheduler_task(const Environment& environment);

/// For a launcher that is such a task, or that has a one-node PBS or LSF job: sets what no flag or
/// variable has set of [cluster], over the config file. Returns the job's run id, if it has several
/// nodes. Throws UsageError.
std::optional<std::string> apply_allocation(const Environment& environment, Settings& settings);

/// After that, for a launcher in the script of any other PBS or LSF job: makes the job's nodes
/// cluster.hosts, in the same way. Throws UsageError.
void apply_allocated_hosts(const Environment& environment, Settings& settings);

/// Whether a flag or a variable gave the setting, and not the config file or the default.
bool is_given_directly(const Settings& settings, std::string_view key);

}  // namespace xlaunch
