#include "apps/sweep/device_pool.h"

#include <algorithm>

#include "apps/common/plan/plan.h"
#include "apps/common/plan/ssh_plan.h"
#include "apps/common/process/program.h"
#include "lib/base/error.h"
#include "lib/base/text.h"

namespace xlaunch::sweep {
namespace {

constexpr const char* kWholeMachine = "machine";

std::vector<std::string> numbered(std::string_view prefix, std::size_t count) {
  std::vector<std::string> names(count);
  for (std::size_t index = 0; index < count; ++index) names[index] = concat(prefix, index);
  return names;
}

}  // namespace

Demand demand_of(const Run& run, const Hardware& hardware, const Environment& environment) {
  if (make_ssh_plan(run.line, run.options, environment)) return {.is_alone = true};
  const LaunchPlan plan = make_plan(run.options, hardware, environment);
  if (plan.has_other_nodes()) {
    throw UsageError(
        "nothing would start the other nodes of a run; use --slurm, --hosts or --nnodes 1");
  }
  if (!plan.obstacles.empty()) throw UsageError(plan.obstacles.front());
  if (run.options.python_script) require_script(*run.options.python_script);
  find_executable(plan.argv.front(), with_env_table(environment, plan.settings));

  const Settings& settings = plan.settings;
  const std::string device = settings.text("hardware.device");
  if (device == "tpu") return {.is_alone = true};
  Demand demand{.devices = numbered("core ", hardware.cores),
                .count = plan.workers.size(),
                .is_on_gpus = device == "cuda",
                .is_alone = !plan.picks_port};
  if (demand.is_on_gpus) {
    demand.devices = settings.text("hardware.gpus") == "all" ? numbered("", hardware.gpus.size())
                                                             : settings.list("hardware.gpus");
  }
  // Many small runs use the devices better than one wide run after another.
  if (!settings.origin("hardware.processes")) demand.count = 1;
  demand.flags.push_back(concat("--nproc-per-node=", demand.count));
  return demand;
}

int threads_for_each(const std::vector<Demand>& demands, std::size_t parallel, int cores) {
  std::size_t processes = 1;
  for (const Demand& demand : demands) {
    const std::size_t fit = demand.is_alone ? 1 : demand.devices.size() / demand.count;
    const std::size_t runs = std::clamp<std::size_t>(fit, 1, std::min(parallel, demands.size()));
    processes = std::max(processes, runs * demand.count);
  }
  return std::max(1, cores / static_cast<int>(processes));
}

std::optional<std::vector<std::string>> DevicePool::take(const Demand& demand) {
  if (taken_.contains(kWholeMachine) || (demand.is_alone && !taken_.empty())) return std::nullopt;
  // A run with more processes than there are devices shares them all.
  const std::size_t wanted = std::min(demand.count, demand.devices.size());
  std::vector<std::string> lent;
  for (const std::string& device : demand.devices) {
    if (lent.size() < wanted && !taken_.contains(device)) lent.push_back(device);
  }
  if (lent.size() < wanted) return std::nullopt;
  taken_.insert(lent.begin(), lent.end());
  if (demand.is_alone) taken_.insert(kWholeMachine);
  return lent;
}

void DevicePool::give_back(const std::vector<std::string>& devices) {
  taken_.erase(kWholeMachine);
  for (const std::string& device : devices) taken_.erase(device);
}

}  // namespace xlaunch::sweep
