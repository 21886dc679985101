#include "apps/launch/dry_run.h"

#include <nlohmann/json.hpp>

#include "apps/common/net/network.h"
#include "apps/common/text/quoting.h"

namespace xlaunch {

std::string plan_as_text(const LaunchPlan& plan) {
  const WorkerPlace& first = plan.workers.front().place;
  Environment shared = plan.variables(first);
  for (const WorkerPlan& worker : plan.workers) {
    const Environment own = plan.variables(worker.place);
    std::erase_if(shared, [&](const auto& entry) { return own.at(entry.first) != entry.second; });
  }
  shared.erase("RANK");

  std::ostringstream text;
  text << "# Node " << first.node_rank << " of " << first.nodes << " would start "
       << plan.workers.size() << " of " << first.world_size << " process(es) on "
       << plan.settings.text("hardware.device")
       << ".\n# Chosen at launch: " << (plan.picks_port ? "MASTER_PORT, " : "")
       << (plan.picks_run_id ? "TORCHELASTIC_RUN_ID, " : "")
       << "TORCHELASTIC_ERROR_FILE, XLAUNCH_STATUS_FILE, XLAUNCH_ATTEMPT.\n";
  if (plan.has_other_nodes()) {
    text << "# The launchers meet at "
         << format_endpoint(plan.rendezvous.address, plan.rendezvous.port)
         << ", and settle the ranks there.\n";
  }
  if (plan.debug_rank) {
    text << "# Rank " << *plan.debug_rank
         << " runs under gdb, with commands that are added at launch.\n";
  }
  for (const auto& [name, value] : shared) {
    text << "export " << name << '=' << shell_word(value) << '\n';
  }
  for (const WorkerPlan& worker : plan.workers) {
    for (const auto& [name, value] : plan.variables(worker.place)) {
      if (!shared.contains(name)) text << name << '=' << shell_word(value) << ' ';
    }
    if (!worker.cpus.empty()) text << "taskset -c " << cpu_list(worker.cpus) << ' ';
    text << shell_words(plan.arguments(worker.place)) << '\n';
  }
  return text.str();
}

std::string plan_as_json(const std::vector<LaunchPlan>& nodes) {
  using Json = nlohmann::json;
  Json workers = Json::array();
  for (const LaunchPlan& plan : nodes) {
    for (const WorkerPlan& worker : plan.workers) {
      workers.push_back({{"rank", worker.place.rank},
                         {"argv", plan.arguments(worker.place)},
                         {"env", plan.variables(worker.place)}});
      if (!worker.cpus.empty()) workers.back()["cpus"] = cpu_list(worker.cpus);
    }
  }
  return Json{{"workers", workers}}.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

}  // namespace xlaunch
