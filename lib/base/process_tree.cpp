#include "lib/base/process_tree.h"

#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <map>
#include <thread>

#include "lib/base/file_descriptor.h"
#include "lib/base/text.h"

namespace xlaunch {
namespace fs = std::filesystem;
namespace {

// A /proc of another pid namespace would show the wrong processes.
bool is_our_proc() {
  std::error_code unreadable;
  return fs::read_symlink("/proc/self", unreadable) == std::to_string(getpid());
}

/// State, parent, process group, session and the rest; none if the process has gone.
std::vector<std::string> stat_fields(std::int64_t pid) {
  std::string stat;
  if (!std::getline(std::ifstream(concat("/proc/", pid, "/stat")), stat, '\0')) return {};
  // The fields follow the program's name, which may itself hold brackets and spaces.
  return split(std::string_view(stat).substr(stat.rfind(')') + 2), ' ');
}

bool has_exited(const std::vector<std::string>& fields) {
  constexpr std::size_t kThreadCount = 17;
  return fields.size() <= kThreadCount || (fields[0] == "Z" && fields[kThreadCount] == "1");
}

/// It runs no more code of its own, but freeing its memory and devices can take seconds.
bool is_being_killed(const std::vector<std::string>& fields) {
  constexpr std::size_t kFlags = 6;
  constexpr std::size_t kPendingSignals = 28;
  constexpr unsigned kSignaledFlag = 0x400;  // PF_SIGNALED
  return fields.size() > kPendingSignals &&
         ((std::stoul(fields[kFlags]) & kSignaledFlag) != 0 ||
          (std::stoul(fields[kPendingSignals]) & 1U << (SIGKILL - 1U)) != 0);
}

/// 0 if it cannot be told.
pid_t parent_of(pid_t pid) {
  const auto fields = stat_fields(pid);
  return fields.size() > 1 && is_our_proc() ? std::stoi(fields[1]) : 0;
}

std::multimap<pid_t, Descendant> processes_by_parent() {
  std::multimap<pid_t, Descendant> processes;
  std::error_code unreadable;
  if (!is_our_proc()) return processes;
  for (const auto& entry : fs::directory_iterator("/proc", unreadable)) {
    const auto pid = parse_integer(entry.path().filename().string());
    if (!pid) continue;
    const auto fields = stat_fields(*pid);
    if (has_exited(fields)) continue;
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

std::optional<ChildExit> reap_child() {
  siginfo_t ended{};
  if (waitid(P_ALL, 0, &ended, WEXITED | WNOHANG | WNOWAIT) != 0 || ended.si_pid == 0) return {};
  // LLVM's OpenMP leaves this file when it is killed. Remove it before the pid can be reused.
  unlink(concat("/dev/shm/__KMP_REGISTERED_LIB_", ended.si_pid, '_', getuid()).c_str());
  ChildExit exit{.pid = ended.si_pid, .process_group = getpgid(ended.si_pid)};
  if (waitpid(exit.pid, &exit.wait_status, 0) < 0) return {};
  return exit;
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

std::vector<pid_t> ancestry(pid_t pid) {
  std::vector<pid_t> found;
  for (; pid != getpid(); pid = parent_of(pid)) {
    if (pid <= 0) return {};
    found.push_back(pid);
  }
  return found;
}

std::optional<ControllingTerminal> controlling_terminal(pid_t pid) {
  const auto fields = stat_fields(pid);
  if (!is_our_proc() || fields.size() < 6 || fields[4] == "0") return std::nullopt;
  return ControllingTerminal{static_cast<unsigned>(std::stoi(fields[4])), std::stoi(fields[5])};
}

bool is_orphaned(pid_t pid) {
  if (getsid(pid) == getpgid(pid)) return true;
  pid_t ancestor = pid;
  while (ancestor > 0 && getpgid(ancestor) == getpgid(pid)) ancestor = parent_of(ancestor);
  return ancestor > 0 && getsid(ancestor) != getsid(pid);
}

bool ignores_signal(pid_t pid, int signal) {
  constexpr std::size_t kIgnoredSignals = 30;
  const auto fields = stat_fields(pid);
  return fields.size() > kIgnoredSignals &&
         (std::stoul(fields[kIgnoredSignals]) >> static_cast<unsigned>(signal - 1) & 1U) != 0;
}

ProcessState process_state(pid_t pid, pid_t session) {
  using enum ProcessState;
  const auto fields = stat_fields(pid);
  if (!is_our_proc() || fields.size() < 4 || fields[3] != std::to_string(session)) return kUnknown;
  if (fields[0] == "R") return kRunning;
  if (fields[0] == "S") return kSleeping;
  if (fields[0] == "D") return kInDiskWait;
  return fields[0] == "T" || fields[0] == "t" ? kStopped : kUnknown;  // t: by a debugger
}

std::optional<std::int64_t> start_ticks(pid_t pid) {
  constexpr std::size_t kStartTime = 19;
  const auto fields = stat_fields(pid);
  if (!is_our_proc() || fields.size() <= kStartTime || has_exited(fields)) return std::nullopt;
  if (is_being_killed(fields)) return std::nullopt;
  return parse_integer(fields[kStartTime]);
}

void kill_descendants(const std::set<pid_t>& spared) {
  // Counted in pauses, so that time spent suspended does not count.
  constexpr std::chrono::milliseconds kPause(2);
  for (auto waited = 0 * kPause; waited < std::chrono::seconds(5); waited += kPause) {
    const auto living = descendants(spared);
    for (const Descendant& process : living) kill(process.pid, SIGKILL);
    bool has_reaped = false;
    while (reap_child()) has_reaped = true;
    // One that forked and died during the search may have left a child that the search missed.
    if (living.empty() && !has_reaped) return;
    std::this_thread::sleep_for(kPause);
  }
}

}  // namespace xlaunch
