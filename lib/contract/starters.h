#pragma once

#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "lib/contract/scheduler_task.h"

// What scheduler_task.cpp asks of each kind of starter. All of it throws UsageError.
namespace xlaunch {

/// The process that looks for its place: a program on the runtime, or `xlaunch run`.
struct Applicant {
  Environment environment;
  bool is_launcher = false;
  int given_size = 0;  // WORLD_SIZE, or a launcher's --nnodes; 0 without

  /// As in "PMI_RANK is set, but not PMI_SIZE".
  [[nodiscard]] std::string required(std::string_view name, std::string_view because) const;
  [[nodiscard]] int required_integer(std::string_view name, std::string_view because, int min,
                                     int max = std::numeric_limits<int>::max()) const;
  /// How to be a job of one process or node, whatever started it.
  [[nodiscard]] std::string_view way_to_run_alone() const;
  /// Refuses a launcher; `remedy` is a command that starts one task on each node.
  void note_shared_node(std::string_view starter, std::string_view remedy) const;
};

/// Gives the run its id, and a port made from that.
void name_job(WorkerPlace& place, std::string id);

/// A rank of an MPI's or PMI's starter. Erases the ranks that are srun's, or a submitter's.
std::optional<SchedulerTask> find_mpi_task(Applicant& applicant);

/// A task of srun, and not a shell that has only inherited the variables of one.
std::optional<SchedulerTask> find_slurm_task(const Applicant& applicant);

/// Whether those of the variables that are set come from the process that submitted this SLURM job,
/// or started this step.
bool are_from_submitter(const Environment& environment, const std::vector<std::string>& names);

/// Without the place of the launcher's worker that submitted this SLURM job or started this step.
Environment without_submitting_worker(Environment environment);

/// A task of PBS's pbsdsh or LSF's blaunch.
std::optional<SchedulerTask> find_allocation_task(const Applicant& applicant);

/// Refuses variables that look like a rank of some other starter.
void refuse_unknown_starter(const Applicant& applicant);

}  // namespace xlaunch
