#include "apps/launch/process_tree.h"

#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <map>
#include <thread>

#include "apps/launch/clock.h"
#include "apps/launch/file_descriptor.h"
#include "lib/text.h"

namespace xlaunch {
namespace fs = std::filesystem;
namespace {

std::multimap<pid_t, Descendant> processes_by_parent() {
  std::multimap<pid_t, Descendant> processes;
  std::error_code unreadable;
  // The numbers in another pid namespace's /proc would be those of other processes here.
  if (fs::read_symlink("/proc/self", unreadable) != std::to_string(getpid())) return processes;
  for (const auto& entry : fs::directory_iterator("/proc", unreadable)) {
    const auto pid = parse_integer(entry.path().filename().string());
    std::string stat;
    if (!pid || !std::getline(std::ifstream(entry.path() / "stat"), stat, '\0')) continue;
    // The fields follow the program's name, which may itself hold brackets and spaces.
    const auto fields = split(std::string_view(stat).substr(stat.rfind(')') + 2), ' ');
    constexpr std::size_t kThreadCount = 17;
    if (fields.size() <= kThreadCount) continue;
    if (fields[0] == "Z" && fields[kThreadCount] == "1") continue;
    processes.emplace(std::stoi(fields[1]),
                      Descendant{static_cast<pid_t>(*pid), std::stoi(fields[2])});
  }
  return processes;
}

}  // namespace

void adopt_orphans() { checked(prctl(PR_SET_CHILD_SUBREAPER, 1), "cannot become a subreaper"); }

bool has_children() {
  siginfo_t unused{};
  return waitid(P_ALL, 0, &unused, WEXITED | WNOHANG | WNOWAIT) == 0;
}

std::vector<Descendant> descendants(const std::set<pid_t>& spared) {
  std::vector<Descendant> found;
  if (!has_children()) return found;
  auto processes = processes_by_parent();
  const auto take_children = [&](pid_t parent) {
    while (const auto child = processes.extract(parent)) {
      if (!spared.contains(child.mapped().pid)) found.push_back(child.mapped());
    }
  };
  take_children(getpid());
  std::size_t visited = 0;
  while (visited < found.size()) take_children(found[visited++].pid);
  return found;
}

void kill_descendants(const std::set<pid_t>& spared) {
  const Instant deadline = from_now(Seconds(5));
  while (Clock::now() < deadline) {
    const auto living = descendants(spared);
    for (const Descendant& process : living) kill(process.pid, SIGKILL);
    bool has_reaped = false;
    while (waitpid(-1, nullptr, WNOHANG) > 0) has_reaped = true;
    // One that forked and died during the search may have left a child that the search missed.
    if (living.empty() && !has_reaped) return;
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
}

}  // namespace xlaunch
