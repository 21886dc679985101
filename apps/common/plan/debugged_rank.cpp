#include "apps/common/plan/debugged_rank.h"

#include "lib/base/error.h"
#include "lib/base/text.h"

namespace xlaunch {

void turn_off_timeouts(Settings& settings) {
  constexpr const char* kOrigin = "--debug-rank";
  // cluster.node_timeout stays, as it is between launchers, which never stop at a breakpoint.
  for (const char* key : {"recovery.hang_warning", "recovery.hang_timeout",
                          "recovery.store_timeout", "cluster.join_timeout"}) {
    settings.set(key, std::to_string(static_cast<std::int64_t>(find_setting(key)->max)), kOrigin);
  }
  settings.set("recovery.max_restarts", "0", kOrigin);
  // ProcessGroupNCCL aborts a process whose watchdog thread has stood still.
  settings.worker_variables["TORCH_NCCL_ENABLE_MONITORING"] = "0";
}

void check_debug_rank(const LaunchPlan& plan) {
  const int ranks = plan.workers.front().place.world_size;
  if (!plan.debug_rank || *plan.debug_rank < ranks) return;
  throw UsageError(concat("--debug-rank cannot be ", *plan.debug_rank, "; the job has ", ranks,
                          " rank(s), numbered from 0"));
}

}  // namespace xlaunch
