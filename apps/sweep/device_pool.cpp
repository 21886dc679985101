#include "apps/sweep/device_pool.h"

#include <algorithm>

#include "apps/common/plan/plan.h"
#include "apps/common/plan/ssh_plan.h"
#include "apps/common/plan/xla_files.h"
#include "apps/common/process/program.h"
#include "lib/base/error.h"
#include "lib/base/text.h"
#include "lib/contract/allocation.h"

namespace xlaunch::sweep {
namespace {

constexpr const char* kWholeMachine = "machine";

std::vector<std::string> numbered(std::string_view prefix, std::size_t count) {
  std::vector<std::string> names(count);
  for (std::size_t index = 0; index < count; ++index) names[index] = concat(prefix, index);
  return names;
}

}  // namespace

Resources resources_of(const Run& run, const Hardware& hardware, const Environment& environment) {
  // Runs share this machine. They take the hosts of a PBS or LSF job only if they ask for nodes.
  std::vector<std::string> flags;
  if (find_allocation(environment) && read_hosts(run.options.settings).empty() &&
      run.options.settings.integer("cluster.nodes") == 1) {
    flags = {"--nnodes=1"};
  } else if (make_ssh_plan(run.line, run.options, environment)) {
    return {.is_exclusive = true};
  }
  const LaunchPlan plan = make_plan(run.options, hardware, environment);
  if (plan.has_other_nodes()) {
    throw UsageError(
        "nothing would start the other nodes of a run; use --slurm, --hosts or --nnodes 1");
  }
  if (!plan.blockers.empty()) throw UsageError(plan.blockers.front());
  if (const auto blocker = check_pjrt_plugin(plan.settings)) throw UsageError(*blocker);
  if (run.options.python_script) require_script(*run.options.python_script);
  find_executable(plan.argv.front(), with_env_table(environment, plan.settings));

  const Settings& settings = plan.settings;
  const std::string device = settings.text("hardware.device");
  if (device == "tpu") return {.is_exclusive = true};
  Resources needs{.devices = numbered("core ", hardware.cores),
                  .count = plan.workers.size(),
                  .is_on_gpus = device == "cuda",
                  .is_exclusive = !plan.picks_port,
                  .flags = flags};
  if (needs.is_on_gpus) {
    needs.devices = settings.text("hardware.gpus") == "all" ? numbered("", hardware.gpus.size())
                                                            : settings.list("hardware.gpus");
  }
  // Many small runs use the devices better than one wide run after another.
  if (!settings.origin("hardware.processes")) needs.count = 1;
  needs.flags.push_back(concat("--nproc-per-node=", needs.count));
  return needs;
}

int threads_for_each(const std::vector<Resources>& all_needs, std::size_t parallel, int cores) {
  std::size_t processes = 1;
  for (const Resources& needs : all_needs) {
    const std::size_t fit = needs.is_exclusive ? 1 : needs.devices.size() / needs.count;
    const std::size_t runs = std::clamp<std::size_t>(fit, 1, std::min(parallel, all_needs.size()));
    processes = std::max(processes, runs * needs.count);
  }
  return std::max(1, cores / static_cast<int>(processes));
}

std::optional<std::vector<std::string>> DevicePool::take(const Resources& needs) {
  if (taken_.contains(kWholeMachine) || (needs.is_exclusive && !taken_.empty()))
    return std::nullopt;
  // A run with more processes than there are devices shares them all.
  const std::size_t wanted = std::min(needs.count, needs.devices.size());
  std::vector<std::string> assigned;
  for (const std::string& device : needs.devices) {
    if (assigned.size() < wanted && !taken_.contains(device)) assigned.push_back(device);
  }
  if (assigned.size() < wanted) return std::nullopt;
  taken_.insert(assigned.begin(), assigned.end());
  if (needs.is_exclusive) taken_.insert(kWholeMachine);
  return assigned;
}

void DevicePool::release(const std::vector<std::string>& devices) {
  taken_.erase(kWholeMachine);
  for (const std::string& device : devices) taken_.erase(device);
}

}  // namespace xlaunch::sweep
