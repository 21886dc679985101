#include "apps/launch/open_files.h"

#include <sys/resource.h>

#include <filesystem>

#include "lib/base/file_descriptor.h"
#include "lib/base/text.h"

namespace xlaunch {
namespace {

// The supervisor's own, and those that it needs for a moment to start a process.
constexpr std::size_t kOwnFiles = 28;
// Two streams, and both ends of the pipe that kills it when we die.
constexpr std::size_t kFilesPerChild = 4;

std::optional<std::string> compare_with_limit(std::size_t files, const std::string& user,
                                              std::string_view alternative) {
  std::error_code unreadable;
  const auto inherited =
      std::distance(std::filesystem::directory_iterator("/proc/self/fd", unreadable), {});
  const std::size_t needed = files + kOwnFiles + static_cast<std::size_t>(inherited);
  rlimit limit{};
  checked(getrlimit(RLIMIT_NOFILE, &limit), "cannot read the limit on open files");
  if (needed <= limit.rlim_max) return std::nullopt;
  return concat("the launcher needs ", needed, " open files for ", user, ", and the hard limit is ",
                limit.rlim_max,
                " (ulimit -Hn); have it raised (nofile in /etc/security/limits.conf",
                ", or docker's --ulimit nofile), or ", alternative);
}

}  // namespace

std::optional<std::string> check_open_file_limit(const LaunchPlan& plan,
                                                 const OutputOptions& output) {
  const Rendezvous& rendezvous = plan.rendezvous;
  const bool may_coordinate = rendezvous.is_host.value_or(
      rendezvous.is_dynamic || plan.workers.front().place.node_rank == 0);
  std::size_t files = may_coordinate ? rendezvous.max_nodes : 0;
  for (const WorkerPlan& worker : plan.workers) {
    // The status page, the file of stacks and the error file.
    files += kFilesPerChild + (output.writes_files() ? 2 : 3);
    for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) {
      if (output.route(worker.place, stream, "").is_logged) ++files;
    }
  }
  std::string user = concat(plan.workers.size(), " rank(s)");
  if (may_coordinate && plan.has_other_nodes())
    user += concat(" and ", rendezvous.max_nodes, " nodes");
  return compare_with_limit(files, user, "start fewer processes with -n");
}

std::optional<std::string> check_open_file_limit(std::size_t hosts) {
  return compare_with_limit(hosts * (kFilesPerChild + 1), concat(hosts, " host(s)"),
                            "start a launcher on each host yourself");
}

}  // namespace xlaunch
