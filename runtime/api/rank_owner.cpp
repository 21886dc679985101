#include "runtime/api/rank_owner.h"

#include <unistd.h>

#include <cstdlib>

#include "lib/base/error.h"
#include "lib/base/text.h"

namespace xlaunch::detail {
namespace {

constexpr const char* kOwnerVariable = "XLAUNCH_RANK_OWNER";

/// With the place, so that it does not hold for the ranks of a job that this rank launches.
std::string owner_text(std::string_view pid, const WorkerPlace& place) {
  return concat(pid, ',', place.rank, ',', place.world_size, ',', place.master_addr, ',',
                place.master_port, ',', place.run_id, ',', place.status_file);
}

}  // namespace

bool is_child_of_rank(const Environment& environment) {
  const auto owner = lookup(environment, kOwnerVariable);
  if (!owner) return false;
  const std::string pid = owner->substr(0, owner->find(','));
  try {
    return pid != concat(getpid()) && *owner == owner_text(pid, read_worker_place(environment));
  } catch (const UsageError&) {
    return false;  // the owner's variables were valid, so these are others
  }
}

WorkerPlace claim_place(const Environment& environment) {
  if (is_child_of_rank(environment)) return {};
  WorkerPlace place = read_worker_place(environment);
  const std::string owner = owner_text(concat(getpid()), place);
  // NOLINTNEXTLINE(concurrency-mt-unsafe): nothing else reaches a child started by std::system
  if (lookup(environment, kOwnerVariable) != owner) setenv(kOwnerVariable, owner.c_str(), 1);
  return place;
}

}  // namespace xlaunch::detail
