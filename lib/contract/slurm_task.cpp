#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <numeric>

#include "lib/contract/hostlist.h"
#include "lib/contract/integer_variable.h"
#include "lib/contract/starters.h"

// srun, sbatch and salloc pass on the variables of the step that they were called from, and replace
// only some. So the process that SLURM started, SLURM_TASK_PID, is asked what it is.
namespace xlaunch {
namespace {

// The ids from here up are those of the batch script, salloc's shell and the like.
constexpr std::int64_t kFirstSpecialStep = 0xfffffff0;

/// Empty if the process is gone or hidden.
std::string process_file(std::string_view pid, std::string_view name) {
  std::ostringstream text;
  text << std::ifstream(concat("/proc/", pid, '/', name)).rdbuf();
  return text.str();
}

struct ProcessStatus {
  std::string parent;
  pid_t group = 0;
  int terminal = 0;
};

std::optional<ProcessStatus> process_status(std::string_view pid) {
  const std::string text = process_file(pid, "stat");
  std::istringstream fields(text.substr(text.rfind(')') + 1));
  ProcessStatus status;
  std::string unused;
  if (fields >> unused >> status.parent >> status.group >> unused >> status.terminal) return status;
  return std::nullopt;
}

std::string task_pid(const Environment& environment) {
  return lookup(environment, "SLURM_TASK_PID").value_or("0");
}

/// Only the task of `srun --pty` has a terminal, and a shell puts each command in a new group.
bool is_typed_in_pty_shell(const Environment& environment) {
  if (!lookup(environment, "SLURM_PTY_PORT")) return false;
  if (const auto task = process_status(task_pid(environment))) {
    return task->terminal != 0 && task->group != getpgrp();
  }
  return process_status("self").value_or(ProcessStatus{}).terminal != 0;
}

/// Whether this is the shell of sbatch or salloc, and the step is of the job that called that.
bool is_step_of_other_job(const Environment& environment) {
  const bool is_heterogeneous = lookup(environment, "SLURM_HET_SIZE").has_value();
  // The task's parent calls itself "slurmstepd: [JOB.STEP]".
  constexpr std::string_view kTitle = "slurmstepd: [";
  const auto task = process_status(task_pid(environment));
  if (const std::string title = task ? process_file(task->parent, "cmdline") : "";
      title.starts_with(kTitle)) {
    const std::string job = title.substr(kTitle.size(), title.find('.') - kTitle.size());
    return title.find(".batch]") != std::string::npos ||
           (!is_heterogeneous && parse_integer(job) && job != lookup(environment, "SLURM_JOB_ID"));
  }
  const auto of_job = lookup(environment, "SLURM_JOB_NODELIST");
  const auto of_step = lookup(environment, "SLURM_STEP_NODELIST");
  if (!of_job || !of_step || is_heterogeneous) return false;
  auto allocated = expand_hostlist(*of_job, "SLURM_JOB_NODELIST");
  std::ranges::sort(allocated);
  return !std::ranges::all_of(
      expand_hostlist(*of_step, "SLURM_STEP_NODELIST"),
      [&](const std::string& host) { return std::ranges::binary_search(allocated, host); });
}

/// Nothing in a shell.
std::optional<std::int64_t> own_step(const Environment& environment) {
  const auto step = parse_integer(lookup(environment, "SLURM_STEP_ID").value_or(""));
  if (!step || *step < 0 || *step >= kFirstSpecialStep) return std::nullopt;
  // Only task 0 is taken for a shell, so that a mistake never leaves every task training alone.
  const bool is_shell = lookup(environment, "SLURM_PROCID") == "0" &&
                        (is_typed_in_pty_shell(environment) || is_step_of_other_job(environment));
  return is_shell ? std::nullopt : step;
}

}  // namespace

std::optional<SchedulerTask> find_slurm_task(const Applicant& applicant) {
  constexpr std::string_view kStep = "SLURM_STEP_ID";
  const Environment& environment = applicant.environment;
  const auto step = own_step(environment);
  if (!step) return std::nullopt;
  const auto hosts =
      expand_hostlist(applicant.required("SLURM_STEP_NODELIST", kStep), "SLURM_STEP_NODELIST");
  const char* const counts_name = lookup(environment, "SLURM_STEP_TASKS_PER_NODE")
                                      ? "SLURM_STEP_TASKS_PER_NODE"
                                      : "SLURM_TASKS_PER_NODE";
  const auto counts = expand_counts(applicant.required(counts_name, kStep), counts_name);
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
  place.rank = applicant.required_integer("SLURM_PROCID", kStep, 0, place.world_size - 1);
  place.node_rank = applicant.required_integer("SLURM_NODEID", kStep, 0, place.nodes - 1);
  place.local_world_size = counts[place.node_rank];
  place.local_rank =
      applicant.required_integer("SLURM_LOCALID", kStep, 0, place.local_world_size - 1);
  if (place.world_size > place.nodes)
    applicant.note_shared_node("srun", "srun --ntasks-per-node=1");
  if (place.nodes > 1) place.master_addr = hosts.front();
  name_job(place, concat("slurm-", applicant.required("SLURM_JOB_ID", kStep), '.', *step));
  return SchedulerTask{"srun", place};
}

bool are_from_submitter(const Environment& environment, const std::vector<std::string>& names) {
  if (!lookup(environment, "SLURM_TASK_PID")) return false;
  // A rank may run its own program through srun.
  if (own_step(environment) && lookup(environment, "SLURM_STEP_NUM_TASKS") == "1") return false;
  // What the task itself was started with cannot come from a starter inside it.
  const std::string of_task = '\0' + process_file(task_pid(environment), "environ");
  return std::ranges::all_of(names, [&](const std::string& name) {
    const auto text = lookup(environment, name);
    return !text || of_task.find(concat('\0', name, '=', *text, '\0')) != std::string::npos;
  });
}

Environment without_submitting_worker(Environment environment) {
  if (!lookup(environment, "TORCHELASTIC_ERROR_FILE")) return environment;
  Environment place = write_worker_env({}, {});
  for (const SettingSpec& spec : settings_table()) place.erase(spec.variable());
  std::vector<std::string> names;
  for (const auto& entry : place) names.push_back(entry.first);
  if (are_from_submitter(environment, names)) {
    for (const std::string& name : names) environment.erase(name);
  }
  return environment;
}

}  // namespace xlaunch
