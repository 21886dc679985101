#include "apps/common/commands/commands.h"

#include <algorithm>
#include <iostream>

#include "apps/common/process/program.h"
#include "apps/common/runs/find_runs.h"
#include "apps/common/slurm/submit.h"
#include "apps/sweep/local_runs.h"
#include "apps/sweep/results.h"
#include "lib/base/atomic_file.h"
#include "lib/base/error.h"
#include "lib/base/text.h"
#include "lib/checkpoint/folder_lock.h"

namespace xlaunch::sweep {
namespace {

void refuse_changed(const Run& run, const std::optional<RunFolder::Record>& record) {
  // Without files of the program's, as after a mistyped argument, no results can get mixed.
  if (!run.folder.has_files_of_program()) return;
  throw UsageError(concat(run.folder.path().string(),
                          record ? concat(" was begun as\n    ", record->spec.describe(),
                                          "\nand would now be\n    ", run.spec.describe(), '\n')
                                 : " holds files that no sweep has a record of. ",
                          "To start afresh, choose another --out or delete the folder; to let the "
                          "program go on from those files, add --allow-changes"));
}

/// The indices of the runs that are neither finished nor in SLURM's queue.
std::vector<std::size_t> find_pending(const Request& request, const std::vector<Run>& runs,
                                      const Queue& queue) {
  std::vector<std::size_t> pending;
  std::size_t finished = 0;
  for (std::size_t index = 0; index < runs.size(); ++index) {
    const Run& run = runs[index];
    const auto record = run.folder.record();
    const bool is_same = record && record->spec == run.spec;
    if (is_same && run.folder.exit_code() == 0) {
      ++finished;
    } else if (record && queue.contains(record->slurm_task)) {
      if (is_same && request.line.has("slurm")) continue;
      throw UsageError(concat(run.name, " is in SLURM's queue",
                              is_same ? "; wait for it with --slurm, or" : " with other arguments;",
                              " end it with scancel"));
    } else {
      if (!is_same && !request.line.has("allow-changes")) refuse_changed(run, record);
      pending.push_back(index);
    }
  }
  if (finished > 0)
    std::cerr << concat("xlaunch: ", finished, " of ", runs.size(),
                        " runs have finished already.\n");
  return pending;
}

std::string titled_table(const Request& request, const Matrix& matrix) {
  constexpr std::array kTakes = {"", "highest ", "lowest "};
  return concat(kTakes.at(static_cast<std::size_t>(request.take)), request.metric, '\n',
                as_table(matrix));
}

void write_csv(const Request& request, const Matrix& matrix) {
  replace_file(request.out / "results.csv", as_csv(matrix));
}

int report(const Request& request, const std::vector<Run>& runs, const Queue& queue = {}) {
  const Results results = collect_results(request, runs, queue);
  std::cerr << results.problems << '\n';
  std::cout << titled_table(request, results.matrix) << std::flush;
  // --status may be looking at a sweep that has not begun, or at someone else's.
  if (!request.line.has("status") || access(request.out.c_str(), W_OK) == 0) {
    write_csv(request, results.matrix);
  }
  return results.is_complete ? 0 : kExitFailure;
}

int run_and_report(const Request& request, const std::vector<Run>& runs, const LocalRuns& local,
                   const std::vector<std::size_t>& pending) {
  Events events;
  int exit_code = 0;
  std::string table;
  try {
    const auto stopped = local.run(pending, events);
    const Results results = collect_results(request, runs, {});
    if (!results.is_complete) exit_code = stopped.value_or(kExitFailure);
    table = titled_table(request, results.matrix);
    events.write_errors(results.problems + '\n');
    write_csv(request, results.matrix);
  } catch (const std::exception& error) {
    // Left to main, a blocked write of the message could not be interrupted.
    events.write_errors(concat("xlaunch: ", error.what(), '\n'));
    exit_code = exit_code_of(error);
  }
  const int unwritten = events.finish(table);
  return exit_code != 0 ? exit_code : unwritten;
}

store::FolderLock claim_folder(const Request& request, const std::vector<Run>& runs) {
  store::FolderLock lock(request.out, "running a sweep in");
  std::vector<std::string> names(runs.size());
  std::ranges::transform(runs, names.begin(), &Run::name);
  write_grid(request.out, names, request.metric);
  return lock;
}

int sweep_here(const Request& request, const std::vector<Run>& runs,
               const Environment& environment) {
  const LocalRuns local(runs, request.parallel, environment);
  if (request.line.has("dry-run")) {
    std::cout << local.describe(find_pending(request, runs, read_queue(runs, environment)));
    return 0;
  }
  const store::FolderLock lock = claim_folder(request, runs);
  return run_and_report(request, runs, local,
                        find_pending(request, runs, read_queue(runs, environment)));
}

int sweep_on_slurm(const Request& request, const std::vector<Run>& runs,
                   const Environment& environment) {
  check_for_slurm(runs, environment);
  const auto plan = [&] {
    return plan_arrays(request, runs, find_pending(request, runs, read_queue(runs, environment)),
                       environment);
  };
  if (request.line.has("dry-run")) {
    for (const JobArray& array : plan()) std::cout << slurm::job_script(array.job);
    return 0;
  }
  const store::FolderLock lock = claim_folder(request, runs);
  for (const JobArray& array : plan()) submit_array(array, environment);
  if (request.line.has("no-wait")) return 0;
  wait_for_queue(runs, environment);
  return report(request, runs);
}

}  // namespace
}  // namespace xlaunch::sweep

int xlaunch::sweep_command(const std::vector<std::string>& arguments) {
  using namespace sweep;
  Environment environment = current_environment();
  const CommandLine line = parse_sweep_line(arguments, environment);
  if (line.has("help")) {
    std::cout << run_help(command_syntax());
    return 0;
  }
  if (line.has("slurm")) environment = slurm::without_parent_job(environment);
  const Request request = read_request(line);
  const std::vector<Run> runs = expand_grid(request, environment);
  if (line.has("status")) return report(request, runs, read_queue(runs, environment));
  return line.has("slurm") ? sweep_on_slurm(request, runs, environment)
                           : sweep_here(request, runs, environment);
}
