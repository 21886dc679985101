#pragma once

#include <optional>
#include <string>
#include <vector>

#include "lib/contract/settings.h"

namespace xlaunch {

struct SshHost {
  std::string destination;  // [user@]name
  std::optional<int> slots;

  [[nodiscard]] std::string name() const { return destination.substr(destination.rfind('@') + 1); }
};

/// From cluster.hosts or cluster.hostfile; none when this launcher is itself a node. Throws
/// UsageError with the file and line.
std::vector<SshHost> read_hosts(const Settings& settings);

/// Ranks the setting's source: flag 4, XLAUNCH_* 3, PET_* or scheduler 2, file 1, default 0.
int precedence_of(const Settings& settings, std::string_view key);

/// cluster.hosts or cluster.hostfile, whichever read_hosts follows.
std::string_view key_of_hosts(const Settings& settings);

}  // namespace xlaunch
