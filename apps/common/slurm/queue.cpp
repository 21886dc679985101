#include "apps/common/slurm/queue.h"

#include "apps/common/process/child_process.h"
#include "lib/base/text.h"

namespace xlaunch::slurm {

std::string task_key(std::string_view token, std::string_view index) {
  return concat(token, '_', index);
}

Queue read_queue(Environment environment, Instant deadline) {
  // These would hide jobs.
  std::erase_if(environment, [](const auto& entry) { return entry.first.starts_with("SQUEUE_"); });
  const CompletedProcess result =
      run_to_completion({"squeue", "--me", "--all", "--array", "--noheader", "--format=%K %t %Z"},
                        environment, "", deadline);
  if (!result.succeeded) {
    throw std::runtime_error(
        concat("squeue cannot tell which runs are in the queue: ", trim(result.errors)));
  }
  Queue queue;
  for (const std::string& line : split(result.output, '\n')) {
    const std::size_t space = std::min(line.find(' '), line.size());
    queue[task_key(line.substr(line.rfind('/') + 1), line.substr(0, space))] =
        line.substr(space).starts_with(" R ");
  }
  return queue;
}

}  // namespace xlaunch::slurm
