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

/// The id of the process that has claimed the place in these variables.
std::optional<std::string> owner_of(const Environment& environment) {
  const auto owner = lookup(environment, kOwnerVariable);
  if (!owner) return std::nullopt;
  std::string pid = owner->substr(0, owner->find(','));
  try {
    if (*owner == owner_text(pid, read_worker_place(environment))) return pid;
  } catch (const UsageError&) {  // NOLINT(bugprone-empty-catch): the owner's were valid
  }
  return std::nullopt;
}

}  // namespace

bool is_claimed(const Environment& environment) { return owner_of(environment).has_value(); }

bool is_child_of_rank(const Environment& environment) {
  const auto pid = owner_of(environment);
  return pid && *pid != concat(getpid());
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
