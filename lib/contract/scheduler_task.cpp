#include "lib/contract/scheduler_task.h"

#include <iostream>
#include <utility>

#include "lib/base/host.h"
#include "lib/contract/allocation.h"
#include "lib/contract/integer_variable.h"
#include "lib/contract/starters.h"

namespace xlaunch {
namespace {

std::optional<SchedulerTask> find_task(Applicant applicant) {
  // From the innermost starter out: MPI's ranks inherit the variables of its daemons' tasks.
  auto task = find_mpi_task(applicant);
  if (task) return task;
  task = find_slurm_task(applicant);
  if (task && task->place.world_size > 1) return task;
  // With --nnodes, launchers meet whatever has started them.
  if (!applicant.is_launcher || applicant.given_size == 0) refuse_unknown_starter(applicant);
  return task ? task : find_allocation_task(applicant);
}

/// Sets what no flag or variable has.
void offer(Settings& settings, std::string_view key, const std::string& text,
           const std::string& origin) {
  if (!is_given_directly(settings, key)) settings.set(key, text, origin);
}

/// No port is allocated, so one that the file names stands.
void offer_port(Settings& settings, const WorkerPlace& place, const std::string& origin) {
  if (settings.text("cluster.master_port") != "auto") return;
  settings.set("cluster.master_port", std::to_string(place.master_port), origin);
}

std::optional<std::string> apply_task(const SchedulerTask& task, Settings& settings) {
  const WorkerPlace& place = task.place;
  // A step of one task that is one node of a larger job knows nothing of that job.
  if (place.world_size == 1 && is_given_directly(settings, "cluster.nodes")) return std::nullopt;
  offer(settings, "cluster.nodes", std::to_string(place.world_size), task.starter);
  offer(settings, "cluster.min_nodes", "all", task.starter);
  offer(settings, "cluster.node_rank", std::to_string(place.rank), task.starter);
  if (place.world_size == 1) {
    offer(settings, "cluster.master_addr", "", task.starter);
    return std::nullopt;
  }
  if (!place.master_addr.empty()) {
    offer(settings, "cluster.master_addr", place.master_addr, task.starter);
  }
  offer_port(settings, place, task.starter);
  return place.run_id;
}

/// Whether flags or variables say where the nodes are, or make this launcher one of them.
bool places_nodes_itself(const Settings& settings) {
  const auto has = [&](std::string_view key) { return is_given_directly(settings, key); };
  return has("cluster.hosts") || has("cluster.hostfile") || has("cluster.node_rank") ||
         (has("cluster.nodes") &&
          (has("cluster.master_addr") || settings.text("cluster.nodes") == "1"));
}

/// Inside a worker, the scheduler's variables are those of its own launcher.
bool is_in_worker(const Environment& environment) {
  return lookup(environment, "RANK") && lookup(environment, "TORCHELASTIC_RUN_ID");
}

bool is_only_this_host(const std::vector<std::string>& hosts) {
  return hosts.size() == 1 && (index_of_this_host(hosts) || is_loopback(hosts.front()));
}

void keep_given_nodes(Allocation& allocation, const Settings& settings) {
  if (!is_given_directly(settings, "cluster.nodes")) return;
  const std::int64_t nodes = settings.integer("cluster.nodes");
  if (nodes > std::ssize(allocation.hosts)) {
    throw UsageError(concat(settings.origin("cluster.nodes").value_or(""), ": the job has ", nodes,
                            " nodes, but ", allocation.origin, " has only ",
                            allocation.hosts.size(), "; ask the scheduler for more"));
  }
  allocation.hosts.resize(nodes);
}

/// Some platforms number the nodes, and leave the rest to the user.
void mention_node_numbers(const Environment& environment, std::string_view advice) {
  static bool has_said = false;  // a line is read several times, and by a sweep for each run
  for (const auto& [rank, size] : {std::pair("RANK", "WORLD_SIZE"),
                                   {"SKYPILOT_NODE_RANK", "SKYPILOT_NUM_NODES"},
                                   {"AWS_BATCH_JOB_NODE_INDEX", "AWS_BATCH_JOB_NUM_NODES"}}) {
    if (!lookup(environment, rank) || parse_integer(lookup(environment, size).value_or("")) <= 1 ||
        std::exchange(has_said, true)) {
      continue;
    }
    std::cerr << concat("xlaunch: ", rank, " and ", size, " are set, but this makes a job of its ",
                        "own; if they count nodes, ", advice, '\n');
  }
}

}  // namespace

std::optional<SchedulerTask> find_scheduler_task(const Environment& environment) {
  if (lookup(environment, "RANK")) return std::nullopt;
  auto task = find_task({environment, false, read_integer(environment, "WORLD_SIZE", 0, 1)});
  if (!task) mention_node_numbers(environment, "start `xlaunch run` on each");
  return task;
}

bool is_given_directly(const Settings& settings, std::string_view key) {
  // A file's origin is FILE:LINE.
  const auto origin = settings.origin(key);
  return origin && origin->find(':') == std::string::npos;
}

std::optional<std::string> apply_allocation(const Environment& environment, Settings& settings) {
  const bool has_nodes = is_given_directly(settings, "cluster.nodes");
  if (has_nodes && settings.text("cluster.nodes") == "1") return std::nullopt;
  // As for a node of ssh or Ray, which may themselves be running in a step.
  if (has_nodes && is_given_directly(settings, "cluster.node_rank") &&
      is_given_directly(settings, "cluster.master_addr")) {
    return std::nullopt;
  }
  const Environment own = without_submitting_worker(environment);
  if (is_in_worker(own)) return std::nullopt;

  Applicant applicant{own, true,
                      has_nodes ? static_cast<int>(settings.integer("cluster.nodes")) : 0};
  // Batch scripts often export these, which describe ranks and not launchers.
  for (const char* name : {"LOCAL_RANK", "LOCAL_WORLD_SIZE", "MASTER_ADDR"}) {
    applicant.environment.erase(name);
  }
  if (const auto task = find_task(applicant)) return apply_task(*task, settings);
  if (places_nodes_itself(settings)) return std::nullopt;
  const auto allocation = find_allocation(own);
  if (!allocation) {
    if (!settings.origin("cluster.nodes") && !settings.origin("cluster.hosts") &&
        !settings.origin("cluster.hostfile")) {
      mention_node_numbers(own, "give them as --node-rank and --nnodes");
    }
  } else if (is_only_this_host(allocation->hosts) && !has_nodes) {
    apply_task({allocation->origin, {}}, settings);
  }
  return std::nullopt;
}

void apply_allocated_hosts(const Environment& environment, Settings& settings) {
  if (places_nodes_itself(settings) || is_in_worker(environment)) return;
  auto allocation = find_allocation(environment);
  if (!allocation) {
    for (const char* name : {"PBS_NODEFILE", "LSB_DJOB_HOSTFILE"}) {
      const auto file = lookup(environment, name);
      if (!file) continue;
      throw UsageError(concat(name, " is ", quote(*file), ", which cannot be read; name the nodes ",
                              "with --hosts, or use this one with --standalone"));
    }
    return;
  }
  const std::string& origin = allocation->origin;
  if (const int index = index_of_this_host(allocation->hosts).value_or(0); index > 0) {
    throw UsageError(concat(allocation->hosts[index], " is not the first host in ", origin,
                            ", so an unknown starter may have started a launcher on each; give ",
                            "each --nnodes, --node-rank and --master-addr, or use --standalone"));
  }
  keep_given_nodes(*allocation, settings);
  settings.set("cluster.hosts", join(allocation->hosts, ","), origin);
  offer(settings, "cluster.min_nodes", "all", origin);
  WorkerPlace place;
  name_job(place, allocation_id(environment));
  if (allocation->hosts.size() > 1) offer_port(settings, place, origin);
}

}  // namespace xlaunch
