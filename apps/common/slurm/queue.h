#pragma once

#include <map>
#include <string>

#include "apps/common/process/clock.h"
#include "lib/base/environment.h"

namespace xlaunch::slurm {

/// Whether each of this user's array tasks has started, by its key.
using Queue = std::map<std::string, bool>;

/// `token` is the name of the array's working folder.
std::string task_key(std::string_view token, std::string_view index);

/// Throws ProgramError if there is no squeue, and std::runtime_error if it does not answer.
Queue read_queue(Environment environment, Instant deadline = kNever);

}  // namespace xlaunch::slurm
