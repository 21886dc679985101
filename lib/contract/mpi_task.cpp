#include <algorithm>
#include <array>

#include "lib/base/host.h"
#include "lib/contract/allocation.h"
#include "lib/contract/hostlist.h"
#include "lib/contract/integer_variable.h"
#include "lib/contract/starters.h"

namespace xlaunch {
namespace {

/// The variables that a starter gives each rank. Of several in a field, the first that is set
/// counts.
struct MpiStarter {
  std::string_view name;
  std::string_view sign;  // no starter further down sets it
  std::string_view rank;
  std::string_view size;
  std::string_view local_rank;
  std::string_view local_size;
  std::string_view node_rank;
  std::string_view nodes;
  std::string_view job_id;
  std::string_view one_on_each_node;
  bool is_imitated_by_srun = false;
};

// clang-format off
constexpr std::array<MpiStarter, 9> kMpiStarters = {{
    {.name = "jsrun", .sign = "JSM_NAMESPACE_RANK",
     .rank = "JSM_NAMESPACE_RANK", .size = "JSM_NAMESPACE_SIZE",
     .local_rank = "JSM_NAMESPACE_LOCAL_RANK", .local_size = "JSM_NAMESPACE_LOCAL_SIZE",
     .job_id = "PMIX_NAMESPACE LSB_JOBID", .one_on_each_node = "jsrun -r 1 -a 1"},
    {.name = "mpirun", .sign = "OMPI_COMM_WORLD_LOCAL_SIZE",
     .rank = "OMPI_COMM_WORLD_RANK", .size = "OMPI_COMM_WORLD_SIZE",
     .local_rank = "OMPI_COMM_WORLD_LOCAL_RANK", .local_size = "OMPI_COMM_WORLD_LOCAL_SIZE",
     .job_id = "PMIX_NAMESPACE", .one_on_each_node = "mpirun --map-by ppr:1:node"},
    {.name = "PALS", .sign = "PALS_RANKID", .rank = "PALS_RANKID", .size = "PMI_SIZE",
     .local_rank = "PALS_LOCAL_RANKID PMI_LOCAL_RANK", .local_size = "PALS_LOCAL_SIZE PMI_LOCAL_SIZE",
     .node_rank = "PALS_NODEID", .job_id = "PALS_APID", .one_on_each_node = "mpiexec --ppn 1",
     .is_imitated_by_srun = true},
    {.name = "mpiexec", .sign = "MPI_LOCALNRANKS", .rank = "PMI_RANK PMI_ID", .size = "PMI_SIZE",
     .local_rank = "MPI_LOCALRANKID", .local_size = "MPI_LOCALNRANKS",
     .one_on_each_node = "mpiexec -ppn 1"},
    {.name = "mpirun_rsh", .sign = "MV2_COMM_WORLD_LOCAL_SIZE",
     .rank = "MV2_COMM_WORLD_RANK", .size = "MV2_COMM_WORLD_SIZE",
     .local_rank = "MV2_COMM_WORLD_LOCAL_RANK", .local_size = "MV2_COMM_WORLD_LOCAL_SIZE",
     .node_rank = "MV2_NODE_ID", .nodes = "MV2_NUM_NODES_IN_JOB", .job_id = "MPIRUN_ID",
     .one_on_each_node = "mpirun_rsh -np 2 HOST1 HOST2"},
    {.name = "Flux", .sign = "FLUX_TASK_RANK", .rank = "FLUX_TASK_RANK", .size = "FLUX_JOB_SIZE",
     .local_rank = "FLUX_TASK_LOCAL_ID", .nodes = "FLUX_JOB_NNODES", .job_id = "FLUX_JOB_ID",
     .one_on_each_node = "flux run -N NODES --tasks-per-node=1"},
    {.name = "a PMI starter", .sign = "PMI_RANK PMI_ID",
     .rank = "PMI_RANK PMI_ID", .size = "PMI_SIZE MPIRUN_NPROCS",
     .local_rank = "PMI_LOCAL_RANK PALS_LOCAL_RANKID", .local_size = "PMI_LOCAL_SIZE PALS_LOCAL_SIZE",
     .job_id = "PMI_JOBID", .one_on_each_node = "mpiexec -ppn 1", .is_imitated_by_srun = true},
    {.name = "a PMIx starter", .sign = "PMIX_RANK", .rank = "PMIX_RANK", .job_id = "PMIX_NAMESPACE",
     .one_on_each_node = "prterun --map-by ppr:1:node", .is_imitated_by_srun = true},
    {.name = "aprun", .sign = "ALPS_APP_PE", .rank = "ALPS_APP_PE", .job_id = "ALPS_APP_ID",
     .one_on_each_node = "aprun -N 1", .is_imitated_by_srun = true},
}};
// clang-format on

/// The name of the first that is set; empty if none is.
std::string first_set(const Environment& environment, std::string_view names) {
  for (const std::string& name : split(names, ' ')) {
    if (lookup(environment, name)) return name;
  }
  return "";
}

/// srun's --mpi plugins set such variables too, and sbatch passes them on. Their id is JOB[.STEP].
bool is_set_by_srun(const MpiStarter& starter, const Environment& environment) {
  if (!starter.is_imitated_by_srun || !lookup(environment, "SLURM_JOB_ID")) return false;
  const auto text = [&](std::string_view names) {
    return lookup(environment, first_set(environment, names));
  };
  if (const auto id = text(starter.job_id)) {
    return id->starts_with("slurm.") || id->find_first_not_of("0123456789.") == std::string::npos;
  }
  const auto size = text(starter.size);
  return text("SLURM_STEP_ID") && text(starter.rank) == text("SLURM_PROCID") &&
         (!size || size == text("SLURM_STEP_NUM_TASKS SLURM_NTASKS"));
}

/// Open MPI 4 describes mpirun, and the daemon on each host, as JOB.NUMBER;tcp://ADDRESS,...:PORT.
void locate_by_daemons(const Environment& environment, WorkerPlace& place) {
  const auto mpirun = lookup(environment, "OMPI_MCA_orte_hnp_uri");
  const auto daemon = lookup(environment, "OMPI_MCA_orte_local_daemon_uri");
  if (!mpirun || !daemon) return;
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

class MpiRank {
 public:
  MpiRank(const MpiStarter& starter, const Applicant& applicant)
      : starter_(starter),
        applicant_(applicant),
        environment_(applicant.environment),
        sign_(first_set(environment_, starter.sign)) {}

  [[nodiscard]] WorkerPlace place() const {
    if (optional(starter_.local_rank, 0, 0) > 0 || optional(starter_.local_size, 1, 1) > 1) {
      note_shared_node();
    }
    WorkerPlace place;
    place.world_size = size();
    place.rank = required(starter_.rank, place.world_size - 1);
    place_on_node(place);
    if (place.nodes > 1) find_master(place);
    name_job(place, "mpi-" + job_id(place.nodes));
    return place;
  }

 private:
  void note_shared_node() const {
    applicant_.note_shared_node(starter_.name, starter_.one_on_each_node);
  }

  [[nodiscard]] int optional(std::string_view names, int fallback, int min,
                             int max = std::numeric_limits<int>::max()) const {
    return read_integer(environment_, first_set(environment_, names), fallback, min, max);
  }

  [[nodiscard]] int required(std::string_view names, int max) const {
    const std::string name = first_set(environment_, names);
    return applicant_.required_integer(name.empty() ? names.substr(0, names.find(' ')) : name,
                                       sign_, 0, max);
  }

  /// Small jobs share nodes. A scheduler's id tells them apart, but may not reach other nodes.
  [[nodiscard]] std::string job_id(int nodes) const {
    if (auto id = lookup(environment_, first_set(environment_, starter_.job_id))) return *id;
    if (nodes > 1) return "job";
    if (auto id = lookup(environment_, "SLURM_JOB_ID")) return "slurm-" + *id;
    return first_set(environment_, "PBS_JOBID LSB_JOBID").empty() ? "job"
                                                                  : allocation_id(environment_);
  }

  [[nodiscard]] std::vector<std::string> allocated_hosts() const {
    // A Flux job may have any of the nodes of the job around it.
    if (lookup(environment_, "FLUX_JOB_ID")) return {};
    if (auto allocation = find_allocation(environment_)) return allocation->hosts;
    const auto list = lookup(environment_, "SLURM_JOB_NODELIST");
    if (!list) return {};
    return expand_hostlist(*list, "SLURM_JOB_NODELIST");
  }

  [[nodiscard]] int size() const {
    if (const int size = optional(starter_.size, applicant_.given_size, 1); size > 0) return size;
    const int hosts = static_cast<int>(allocated_hosts().size());
    // Launchers name the nodes that they wait for, so a step on fewer nodes is soon understood.
    if (applicant_.is_launcher && hosts > 0) {
      if (optional(starter_.rank, 0, 0) >= hosts) note_shared_node();
      return hosts;
    }
    if (const int local = optional(starter_.local_size, 0, 1); local > 0 && hosts == 1)
      return local;
    throw UsageError(concat(sign_, " shows that ", starter_.name, " started this process, but ",
                            "nothing tells how many it started; give that number in ",
                            applicant_.is_launcher ? "--nnodes" : "WORLD_SIZE", ", or ",
                            applicant_.way_to_run_alone()));
  }

  void place_on_node(WorkerPlace& place) const {
    const int size = place.world_size;
    const int nodes = optional(starter_.nodes, 0, 1, size);
    if (nodes > 0 && nodes < size) note_shared_node();
    place.local_world_size = optional(starter_.local_size, 0, 1, size);
    if (place.local_world_size > 0) {
      place.local_rank = required(starter_.local_rank, place.local_world_size - 1);
    } else {
      // Where nothing tells, each rank has its own node, unless the job can have only one.
      const bool is_one_node = is_loopback(lookup(environment_, "MASTER_ADDR").value_or("")) ||
                               allocated_hosts().size() == 1;
      place.local_rank = optional(concat(starter_.local_rank, " LOCAL_RANK"),
                                  is_one_node ? place.rank : 0, 0, size - 1);
      place.local_world_size = nodes > 0
                                   ? (size + nodes - 1) / nodes
                                   : optional("LOCAL_WORLD_SIZE", is_one_node ? size : 1, 1, size);
    }
    const int even_nodes = (size + place.local_world_size - 1) / place.local_world_size;
    place.node_rank =
        optional(starter_.node_rank, place.rank / place.local_world_size, 0, size - 1);
    place.nodes = std::max(place.node_rank + 1, nodes > 0 ? nodes : even_nodes);
    place.local_world_size = std::max(place.local_rank + 1, place.local_world_size);
  }

  void find_master(WorkerPlace& place) const {
    place.master_addr.clear();
    locate_by_daemons(environment_, place);
    if (!place.master_addr.empty() || lookup(environment_, "MASTER_ADDR")) return;
    const auto hosts = allocated_hosts();
    // Starters fill an allocation in order, unless they are told otherwise, which rank 0 can see.
    if (hosts.empty() || (place.rank == 0 && index_of_this_host(hosts) > 0)) return;
    place.master_addr = hosts.front();
  }

  const MpiStarter& starter_;
  const Applicant& applicant_;
  const Environment& environment_;
  std::string sign_;
};

}  // namespace

std::optional<SchedulerTask> find_mpi_task(Applicant& applicant) {
  Environment& environment = applicant.environment;
  // MPI_Init sets it in a process that no starter started.
  if (lookup(environment, "OMPI_MCA_ess") == "singleton") environment.erase("PMIX_RANK");
  for (const MpiStarter& starter : kMpiStarters) {
    if (first_set(environment, starter.sign).empty()) continue;
    // Only an id tells the submitter's variables from those of a new job of the same shape.
    const std::string id = first_set(environment, starter.job_id);
    const bool is_inherited =
        !id.empty() && are_from_submitter(environment, {id, first_set(environment, starter.rank)});
    if (!is_inherited && !is_set_by_srun(starter, environment)) {
      return SchedulerTask{std::string(starter.name), MpiRank(starter, applicant).place()};
    }
    environment.erase(first_set(environment, starter.rank));
  }
  return std::nullopt;
}

}  // namespace xlaunch
