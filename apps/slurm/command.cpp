#include "apps/common/commands/commands.h"

#include <iostream>

#include "apps/common/slurm/batch_job.h"
#include "apps/common/slurm/submit.h"
#include "apps/slurm/follow.h"
#include "lib/base/error.h"
#include "lib/base/text.h"

namespace xlaunch {

int slurm_command(const std::vector<std::string>& arguments) {
  const Environment environment = slurm::without_parent_job(current_environment());
  const CommandLine line = parse_command_line(arguments, environment, slurm::command_syntax());
  if (line.has("help")) {
    std::cout << run_help(slurm::command_syntax());
    return 0;
  }
  std::vector<std::string> notes;
  const slurm::BatchJob job = slurm::make_batch_job(line, environment, notes);
  if (line.has("wait") && slurm::has_directive(job.directives, "array")) {
    throw UsageError("--wait follows one job, and cannot go with the directive --array");
  }
  for (const std::string& note : notes) std::cerr << "xlaunch: " << note << '\n';
  if (line.has("dry-run")) {
    std::cout << slurm::job_script(job);
    return 0;
  }

  const slurm::SubmittedJob submitted = slurm::submit(job, environment);
  std::cerr << concat("xlaunch: submitted job ", submitted.id, "; its log is ",
                      submitted.log.string(), ".\n");
  if (!line.has("wait")) {
    std::cout << submitted.id << '\n';
    return 0;
  }
  std::cerr << concat("xlaunch: Ctrl-C leaves it running, and `scancel ", submitted.id,
                      "` ends it.\n");
  return slurm::follow(submitted, environment);
}

}  // namespace xlaunch
