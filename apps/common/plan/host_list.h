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

/// Of two settings that exclude each other, the one with the higher number wins.
int strength_of(const Settings& settings, std::string_view key);

}  // namespace xlaunch
