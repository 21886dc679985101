#include "lib/contract/scheduler_task.h"

#include <algorithm>
#include <numeric>

#include "lib/base/crc32c.h"
#include "lib/contract/hostlist.h"
#include "lib/contract/integer_variable.h"

namespace xlaunch {
namespace {

// The ids from here up are those of the batch script, salloc's shell and the like.
constexpr std::int64_t kFirstSpecialStep = 0xfffffff0;

std::string required(const Environment& environment, std::string_view name,
                     std::string_view because) {
  if (auto text = lookup(environment, name)) return *text;
  throw UsageError(concat(because, " is set, but not ", name,
                          "; pass on all of the scheduler's variables, or none"));
}

int required_integer(const Environment& environment, std::string_view name,
                     std::string_view because, int min, int max = std::numeric_limits<int>::max()) {
  required(environment, name, because);
  return read_integer(environment, name, 0, min, max);
}

/// Even, as a job may use the next port too, and below those that the kernel hands out.
void name_job(WorkerPlace& place, std::string id) {
  place.master_port = 20000 + 2 * static_cast<int>(crc32c(id.data(), id.size()) % 4500);
  place.run_id = std::move(id);
}

std::optional<SchedulerTask> slurm_task(const Environment& environment) {
  constexpr std::string_view kStep = "SLURM_STEP_ID";
  const std::int64_t step = parse_integer(lookup(environment, kStep).value_or("")).value_or(-1);
  // Under `srun --pty bash`, what the user types runs in one task only.
  if (step < 0 || step >= kFirstSpecialStep || lookup(environment, "SLURM_PTY_PORT")) {
    return std::nullopt;
  }
  const auto hosts =
      expand_hostlist(required(environment, "SLURM_STEP_NODELIST", kStep), "SLURM_STEP_NODELIST");
  const char* const counts_name = lookup(environment, "SLURM_STEP_TASKS_PER_NODE")
                                      ? "SLURM_STEP_TASKS_PER_NODE"
                                      : "SLURM_TASKS_PER_NODE";
  const auto counts = expand_counts(required(environment, counts_name, kStep), counts_name);
  const std::int64_t tasks = std::accumulate(counts.begin(), counts.end(), std::int64_t{0});

  WorkerPlace place;
  place.nodes = static_cast<int>(counts.size());
  place.world_size = read_integer(environment, "SLURM_STEP_NUM_TASKS", static_cast<int>(tasks), 1);
  // Under --distribution=arbitrary the list has a name for each task.
  if (tasks != place.world_size || (hosts.size() != counts.size() && std::ssize(hosts) != tasks)) {
    throw UsageError(concat(counts_name, " has ", tasks, " task(s) on ", counts.size(),
                            " node(s), but the step has ", place.world_size, " on ", hosts.size(),
                            "; leave SLURM's variables as srun sets them"));
  }
  place.rank = required_integer(environment, "SLURM_PROCID", kStep, 0, place.world_size - 1);
  place.node_rank = required_integer(environment, "SLURM_NODEID", kStep, 0, place.nodes - 1);
  place.local_world_size = counts[place.node_rank];
  place.local_rank =
      required_integer(environment, "SLURM_LOCALID", kStep, 0, place.local_world_size - 1);
  if (place.nodes > 1) place.master_addr = hosts.front();
  name_job(place, concat("slurm-", required(environment, "SLURM_JOB_ID", kStep), '.', step));
  return SchedulerTask{"srun", place, place.world_size > place.nodes};
}

struct MpiVariables {
  std::string_view rank;
  std::string_view size;
  std::string_view local_rank;
  std::string_view local_size;
};

std::optional<SchedulerTask> mpi_task(const Environment& environment, const MpiVariables& names) {
  const std::string_view because = names.local_size;  // srun sets PMI_RANK too, but never this
  if (!lookup(environment, because)) return std::nullopt;
  WorkerPlace place;
  place.world_size = required_integer(environment, names.size, because, 1);
  place.rank = required_integer(environment, names.rank, because, 0, place.world_size - 1);
  place.local_world_size = read_integer(environment, names.local_size, 1, 1, place.world_size);
  place.local_rank =
      required_integer(environment, names.local_rank, because, 0, place.local_world_size - 1);
  place.nodes = (place.world_size + place.local_world_size - 1) / place.local_world_size;
  place.node_rank = place.rank / place.local_world_size;
  if (place.nodes > 1) place.master_addr.clear();
  name_job(place, "mpi-" + lookup(environment, "PMIX_NAMESPACE").value_or("job"));
  return SchedulerTask{"mpirun", place, place.local_world_size > 1};
}

/// Open MPI 4 describes mpirun, and the daemon on each host, as JOB.NUMBER;tcp://ADDRESS,...:PORT.
void locate_by_daemons(const Environment& environment, WorkerPlace& place) {
  const auto mpirun = lookup(environment, "OMPI_MCA_orte_hnp_uri");
  const auto daemon = lookup(environment, "OMPI_MCA_orte_local_daemon_uri");
  if (place.nodes == 1 || !mpirun || !daemon) return;
  const std::string name = daemon->substr(0, daemon->find(';'));
  const std::int64_t number = parse_integer(name.substr(name.find('.') + 1)).value_or(-1);
  if (number < 0 || number >= std::int64_t{kMostHosts}) return;
  // Unlike a guess from the rank, this holds for uneven hosts and any --map-by.
  place.node_rank = static_cast<int>(number);
  place.nodes = std::max(place.node_rank + 1,
                         read_integer(environment, "OMPI_MCA_orte_num_nodes", place.nodes, 1));
  constexpr std::string_view kScheme = "tcp://";
  const std::size_t scheme = mpirun->find(kScheme);
  if (scheme == std::string::npos || (place.rank == 0 && number != 0)) return;
  const std::string addresses = mpirun->substr(scheme + kScheme.size());
  place.master_addr = addresses.substr(0, addresses.find_first_of(",:"));
}

}  // namespace

std::optional<SchedulerTask> find_scheduler_task(const Environment& environment) {
  if (lookup(environment, "RANK")) return std::nullopt;
  // MPI comes first: under SLURM, its ranks inherit the variables of its daemons' step.
  if (auto task =
          mpi_task(environment, {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE",
                                 "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"})) {
    locate_by_daemons(environment, task->place);
    return task;
  }
  if (auto task =
          mpi_task(environment, {"PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"})) {
    return task;
  }
  return slurm_task(environment);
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
  // Batch scripts often export RANK, which only matters here if another launcher set it.
  Environment step = environment;
  if (!lookup(step, "TORCHELASTIC_RUN_ID")) step.erase("RANK");
  const auto task = find_scheduler_task(step);
  if (!task) return std::nullopt;
  const WorkerPlace& place = task->place;
  if (task->shares_nodes) {
    throw UsageError(concat(
        task->starter, " has started several launchers on a node; start one on each with `",
        task->starter == "srun" ? "srun --ntasks-per-node=1" : "mpirun --map-by ppr:1:node",
        "`, or start the program without `xlaunch run`, or make each a job with --standalone"));
  }
  // A step of one task that is one node of a larger job knows nothing of that job.
  if (has_nodes && place.world_size == 1) return std::nullopt;
  const auto offer = [&](std::string_view key, const std::string& text) {
    if (!is_given_directly(settings, key)) settings.set(key, text, task->starter);
  };
  offer("cluster.nodes", std::to_string(place.world_size));
  offer("cluster.min_nodes", "all");
  offer("cluster.node_rank", std::to_string(place.rank));
  if (place.world_size == 1) {
    offer("cluster.master_addr", "");
    return std::nullopt;
  }
  if (!place.master_addr.empty()) offer("cluster.master_addr", place.master_addr);
  // No port is allocated, so one that the file names stands.
  if (settings.text("cluster.master_port") == "auto") {
    settings.set("cluster.master_port", std::to_string(place.master_port), task->starter);
  }
  return place.run_id;
}

}  // namespace xlaunch
