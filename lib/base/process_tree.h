#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <set>
#include <vector>

namespace xlaunch {

/// Makes this process a subreaper, so that no descendant escapes when its parent dies.
void adopt_orphans();

/// Whether there is any child, running or not yet waited for.
bool has_children();

struct ChildExit {
  pid_t pid = 0;
  pid_t process_group = 0;
  int wait_status = 0;
};

/// Collects a child that has ended, if any has.
std::optional<ChildExit> reap_child();

struct Descendant {
  pid_t pid = 0;
  pid_t process_group = 0;
};

/// The living descendants of this process, except the `spared` ones and theirs.
std::vector<Descendant> descendants(const std::set<pid_t>& spared = {});

/// A lazy descendants(), as that reads all of /proc.
class DescendantList {
 public:
  const std::vector<Descendant>& get() {
    if (!found_) found_ = descendants();
    return *found_;
  }

 private:
  std::optional<std::vector<Descendant>> found_;
};

/// The process and its ancestors up to our child; empty unless it descends from this process.
std::vector<pid_t> ancestry(pid_t pid);

struct ControllingTerminal {
  unsigned device = 0;
  pid_t foreground_group = 0;
};

std::optional<ControllingTerminal> controlling_terminal(pid_t pid);

/// Whether its process group is orphaned: no shell could continue it, so the kernel ignores Ctrl-Z.
bool is_orphaned(pid_t pid);

/// For the signals below 32.
bool ignores_signal(pid_t pid, int signal);

enum class ProcessState : std::uint8_t { kUnknown, kRunning, kSleeping, kInDiskWait, kStopped };

/// kUnknown unless it is in that session, as a pid from a container may name another process.
ProcessState process_state(pid_t pid, pid_t session);

/// When it began, which tells it from a later process with its pid. Nothing once it is killed.
std::optional<std::int64_t> start_ticks(pid_t pid);

/// Sends SIGKILL until none is left, or for a few seconds if one is stuck in the kernel.
void kill_descendants(const std::set<pid_t>& spared = {});

}  // namespace xlaunch
