#include "apps/common/slurm/submit.h"

#include <unistd.h>

#include <iostream>

#include "apps/common/config/config_file.h"
#include "apps/common/process/child_process.h"
#include "apps/common/process/program.h"
#include "lib/base/error.h"
#include "lib/base/text.h"

namespace xlaunch::slurm {
namespace fs = std::filesystem;
namespace {

// A job that cannot open its log fails silently.
void make_log_folder(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (!error && access(folder.c_str(), W_OK) != 0) error.assign(errno, std::generic_category());
  if (error) {
    throw UsageError(concat("cannot write the job's log in ", folder, " (", error.message(),
                            "); choose another --job-log-dir"));
  }
}

CompletedProcess run_sbatch(const BatchJob& job, Environment environment) {
  // SBATCH_* variables win over #SBATCH lines, but not over arguments.
  std::vector<std::string> argv = {"sbatch", "--parsable"};
  for (const Directive& directive : job.directives) argv.push_back(directive.argument());
  environment.erase("SBATCH_WAIT");
  // These would override the settings in the script.
  drop_launcher_variables(environment);
  environment.erase("XLAUNCH_CONFIG");
  try {
    return run_to_completion(argv, environment, job_script(job));
  } catch (const ProgramError& error) {
    throw UsageError(concat(error.what(), ". Submit from a login node, or use --dry-run"));
  }
}

}  // namespace

SubmittedJob submit(const BatchJob& job, const Environment& environment) {
  make_log_folder(job.log_folder);
  const CompletedProcess result = run_sbatch(job, without_parent_job(environment));
  if (!result.succeeded) {
    throw UsageError(concat("the job was not submitted; --dry-run shows what it asks for.\n",
                            trim(result.errors)));
  }
  std::cerr << result.errors;
  // A site's wrapper may print more than ID[;CLUSTER].
  for (const std::string& line : split(result.output, '\n')) {
    const std::vector<std::string> fields = split(line, ';');
    if (fields.empty() || !parse_integer(fields[0])) continue;
    return {fields[0], fields.size() > 1 ? fields[1] : "", log_file(job.log_folder, fields[0])};
  }
  throw std::runtime_error(concat("sbatch printed no job id, but ", quote(result.output),
                                  "; look for the job with squeue"));
}

}  // namespace xlaunch::slurm
