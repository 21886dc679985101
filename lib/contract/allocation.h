#pragma once

#include <optional>
#include <string>
#include <vector>

#include "lib/base/environment.h"

namespace xlaunch {

/// The compute nodes of the PBS or LSF job that this process is in.
struct Allocation {
  std::string origin;              // the variable that lists them
  std::vector<std::string> hosts;  // each once, in the scheduler's order
  std::vector<int> slots;          // for each slot, an index of `hosts`
};

/// Nothing outside such a job, or where its node file is absent, as it may be on all nodes but the
/// first. Throws UsageError.
std::optional<Allocation> find_allocation(const Environment& environment);

/// Such as pbs-12.server or lsf-12.0; the same on all nodes of the job.
std::string allocation_id(const Environment& environment);

/// Where this machine is in the list, whether or not either name has a domain.
std::optional<int> index_of_this_host(const std::vector<std::string>& hosts);

}  // namespace xlaunch
