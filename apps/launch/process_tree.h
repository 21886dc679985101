#pragma once

#include <sys/types.h>

#include <set>
#include <vector>

namespace xlaunch {

/// Makes this process the parent of any descendant whose own parent dies, so none can slip away.
void adopt_orphans();

/// Whether there is any child, running or not yet waited for.
bool has_children();

struct Descendant {
  pid_t pid = 0;
  pid_t process_group = 0;
};

/// The living descendants of this process, except the `spared` ones and theirs.
std::vector<Descendant> descendants(const std::set<pid_t>& spared = {});

/// Sends SIGKILL until none is left, or for a few seconds if one is stuck in the kernel.
void kill_descendants(const std::set<pid_t>& spared = {});

}  // namespace xlaunch
