#include "apps/sweep/job_arrays.h"

#include <algorithm>
#include <iostream>
#include <thread>

#include "apps/common/net/network.h"
#include "apps/common/process/clock.h"
#include "apps/common/process/program.h"
#include "apps/common/slurm/batch_job.h"
#include "apps/common/slurm/submit.h"
#include "lib/base/error.h"
#include "lib/base/text.h"

// A sweep killed just after sbatch has no job id, and would submit its runs again. So each array
// starts in a folder with a random name, which the runs record beforehand and squeue shows.
namespace xlaunch::sweep {
namespace fs = std::filesystem;
namespace {

constexpr std::size_t kTokenDigits = 12;
constexpr Seconds kShortestPollInterval{0.5};
constexpr Seconds kLongestPollInterval{30};

/// The tasks of the runs that have been submitted, and have not finished.
std::vector<std::string> open_tasks(const std::vector<Run>& runs) {
  std::vector<std::string> tasks;
  for (const Run& run : runs) {
    const auto record = run.folder.record();
    if (record && !record->slurm_task.empty() && run.folder.exit_code() != 0)
      tasks.push_back(record->slurm_task);
  }
  return tasks;
}

/// Runs with the same text can share one script.
std::string shared_part(const slurm::BatchJob& job) {
  std::vector<std::string> parts = {job.settings.text("slurm.setup"),
                                    job.settings.text("slurm.max_requeues"), job.program.front()};
  for (const slurm::Directive& directive : job.directives) parts.push_back(directive.line());
  return join(parts, "\n");
}

JobArray start_array(const Request& request, const Run& first, const Environment& environment) {
  JobArray array{.token = random_token().substr(0, kTokenDigits)};
  const fs::path folder = fs::absolute(request.out / "slurm" / array.token);
  CommandLine line = first.line;
  if (!first.options.settings.origin("slurm.log_dir"))
    line.flags["job-log-dir"] = {folder, "--out"};
  if (const auto flag = request.line.find("dry-run")) line.flags["dry-run"] = *flag;
  std::vector<std::string> notes;
  array.job = slurm::make_batch_job(line, environment, notes);
  for (const std::string& note : notes) std::cerr << "xlaunch: " << note << '\n';
  array.job.directives.push_back({"chdir", folder});
  return array;
}

}  // namespace

Queue read_queue(const std::vector<Run>& runs, const Environment& environment) {
  if (open_tasks(runs).empty()) return {};
  try {
    return slurm::read_queue(environment);
  } catch (const ProgramError&) {
    std::cerr << "xlaunch: there is no squeue here, so no run counts as being in a queue.\n";
    return {};
  }
}

void wait_for_queue(const std::vector<Run>& runs, const Environment& environment) {
  const std::vector<std::string> tasks = open_tasks(runs);
  const Instant start = Clock::now();
  std::string last_message;
  while (!tasks.empty()) {
    std::string message;
    try {
      const Queue queue = slurm::read_queue(environment);
      const auto left = std::ranges::count_if(
          tasks, [&](const std::string& task) { return queue.contains(task); });
      if (left == 0) return;
      message =
          concat("waiting for ", left, " of ", runs.size(), " runs; Ctrl-C leaves them in SLURM");
    } catch (const ProgramError&) {
      throw;
    } catch (const std::runtime_error& error) {  // jobs outlive the controller's restarts
      message = concat(error.what(), "; the wait goes on");
    }
    if (message != last_message) std::cerr << concat("xlaunch: ", message, ".\n");
    last_message = message;
    // slurmctld serves a whole cluster, so it is polled less often as the sweep ages.
    std::this_thread::sleep_for(std::clamp<Seconds>((Clock::now() - start) / 10,
                                                    kShortestPollInterval, kLongestPollInterval));
  }
}

void check_for_slurm(const std::vector<Run>& runs, const Environment& environment) {
  for (const Run& run : runs) {
    for (const auto& [name, value] :
         slurm::base_batch_job(run.line, run.options, environment).directives) {
      // sbatch accepts prefixes.
      if (!std::string_view("array").starts_with(name) && name != "clusters") continue;
      throw UsageError("a sweep makes its own job arrays, on this cluster; remove the directive " +
                       name);
    }
  }
}

std::vector<JobArray> plan_arrays(const Request& request, const std::vector<Run>& runs,
                                  const std::vector<std::size_t>& pending,
                                  const Environment& environment) {
  std::vector<JobArray> arrays;
  std::map<std::string, std::size_t> array_with;
  for (const std::size_t index : pending) {
    const Run& run = runs[index];
    const slurm::BatchJob own = slurm::base_batch_job(run.line, run.options, environment);
    const auto [found, is_new] = array_with.emplace(shared_part(own), arrays.size());
    if (is_new) arrays.push_back(start_array(request, run, environment));
    JobArray& array = arrays[found->second];
    array.runs.push_back(&run);
    array.job.tasks.push_back({own.flags, own.program, fs::absolute(run.folder.log()),
                               fs::absolute(run.folder.exit_file())});
  }
  for (JobArray& array : arrays) {
    array.job.directives.push_back(
        {"array", concat("0-", array.runs.size() - 1,
                         request.parallel ? concat('%', *request.parallel) : "")});
  }
  return arrays;
}

void submit_array(const JobArray& array, const Environment& environment) {
  const auto& directives = array.job.directives;
  fs::create_directories(
      std::ranges::find(directives, "chdir", &slurm::Directive::name)->value.value_or(""));
  for (std::size_t index = 0; index < array.runs.size(); ++index) {
    const Run& run = *array.runs[index];
    run.folder.begin(run.spec, run.conditions, slurm::task_key(array.token, std::to_string(index)));
  }
  const slurm::SubmittedJob job = slurm::submit(array.job, environment);
  std::cerr << concat("xlaunch: submitted ", array.runs.size(), " run(s) as job ", job.id,
                      "; `scancel ", job.id, "` ends them.\n");
}

}  // namespace xlaunch::sweep
