#include "apps/common/slurm/batch_job.h"

#include "apps/common/plan/plan.h"
#include "apps/common/process/child_process.h"
#include "apps/common/process/program.h"
#include "lib/base/atomic_file.h"
#include "lib/base/error.h"
#include "lib/base/text.h"
#include "lib/contract/scheduler_task.h"

namespace xlaunch::slurm {
namespace fs = std::filesystem;
namespace {

void refuse_what_slurm_decides(const CommandLine& line, const Settings& settings) {
  for (const std::string_view key : kDecidedBySlurm) {
    if (!is_given_directly(settings, key)) continue;
    throw UsageError(concat(settings.origin(key).value_or(""), " sets ", key,
                            ", but SLURM chooses and starts the nodes; remove it"));
  }
  if (settings.text("cluster.min_nodes") != "all") {
    throw UsageError(concat(settings.origin("cluster.min_nodes").value_or(""),
                            ": a SLURM job cannot grow or shrink; give --nnodes one number"));
  }
  if (line.has("gpus")) {
    throw UsageError(
        "--gpus picks among the GPUs of one machine; ask SLURM for some with --gpus-per-node");
  }
  if (line.has("json")) throw UsageError("--json is for `xlaunch run`; --dry-run prints a script");
}

/// Throws what the launcher would throw on any hardware.
void check_plan(RunOptions options, const Environment& environment) {
  Settings& settings = options.settings;
  if (settings.text("hardware.device") == "tpu") return;  // its shape is known only on its hosts
  settings.set("cluster.node_rank", "0", "srun");
  if (!parse_integer(settings.text("hardware.processes"))) options.output = {};
  make_plan(options, {.cores = 1}, environment);
}

/// Nothing for a Python module, which only Python can find. Throws ProgramError.
std::optional<WatchedFile> watch_program(const CommandLine& line, const RunOptions& options,
                                         const Environment& environment) {
  if (line.has("module")) return std::nullopt;
  const std::string& name = line.program.front();
  if (options.python_script) require_script(name);
  const std::string path =
      options.python_script ? name
                            : find_executable(name, with_env_table(environment, options.settings));
  const CompletedProcess sum =
      run_to_completion({"/bin/sh", "-c", "command -p cksum <\"$0\"", path}, environment);
  if (!sum.succeeded) throw UsageError(concat("cannot read the program: ", trim(sum.errors)));
  // The job's shell does not have the PATH of [env].
  const bool has_own_path = options.settings.worker_variables.contains("PATH");
  return WatchedFile{.name = has_own_path ? path : name,
                     .is_on_path = path != name && !has_own_path,
                     .checksum = std::string(trim(sum.output))};
}

}  // namespace

const Syntax& command_syntax() {
  static const Syntax syntax{
      .command = "slurm",
      .takes_slurm_settings = true,
      .summary =
          "Submits a SLURM job that runs PROGRAM on every node, and that saves and requeues "
          "itself when its time is up.",
      .flags = {{.name = "wait",
                 .group = "Launch",
                 .help = "Follow the job's log, and exit with its exit code"},
                {.name = "dry-run",
                 .group = "Launch",
                 .help = "Print the sbatch script, and submit nothing"}}};
  return syntax;
}

BatchJob base_batch_job(const CommandLine& line, const RunOptions& options,
                        const Environment& environment) {
  const Settings& settings = options.settings;
  refuse_what_slurm_decides(line, settings);
  check_plan(options, environment);
  require_local_path(settings.text("slurm.log_dir"));

  BatchJob job{
      .folder = fs::current_path(),
      .log_folder = fs::weakly_canonical(fs::current_path() / settings.text("slurm.log_dir")),
      .settings = settings,
      .launcher = own_executable(),
      .flags = flags_to_pass_on(line, {"config", "dry-run", "report-once", "wait"}),
      .program = line.program};
  job.directives =
      make_directives(settings, fs::path(line.program.front()).filename().string(), job.log_folder);
  return job;
}

BatchJob make_batch_job(const CommandLine& line, const Environment& environment,
                        std::vector<std::string>& notes) {
  if (line.program.empty()) {
    throw UsageError("name the program to run, as in `xlaunch slurm --nnodes 2 ./train`");
  }
  const RunOptions options = read_run_options(line, environment);
  const Settings& settings = options.settings;
  BatchJob job = base_batch_job(line, options, environment);
  if (settings.text("hardware.device") == "cuda" && !asks_for_gpus(job.directives)) {
    notes.emplace_back("the device is cuda, but the job asks for no GPU; use --gpus-per-node");
  }
  try {
    job.watched = watch_program(line, options, environment);
  } catch (const ProgramError& error) {
    // The set-up may yet provide it.
    if (!options.is_dry_run && trim(settings.text("slurm.setup")).empty()) throw;
    notes.push_back(concat("a change to the program will go unnoticed, as we ", error.what()));
  }
  return job;
}

}  // namespace xlaunch::slurm
