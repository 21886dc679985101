#pragma once

#include <optional>

#include "apps/common/options/translation.h"

namespace xlaunch {

/// Which slots of which hosts a job takes, by the rules of DeepSpeed's runner.
struct HostChoice {
  std::optional<FlagValue> hostfile;  // without one, the only host is localhost
  std::optional<FlagValue> filter;    // HOST[:SLOT,...][@HOST...]
  bool filter_excludes = false;
  std::optional<int> nodes;      // the first so many hosts
  std::optional<int> processes;  // on each, whatever its slots
  std::optional<FlagValue> launcher;
  bool is_started_on_each = false;  // by the user, with --node-rank
  bool uses_ssh_for_one = false;    // otherwise a lone host is taken to be this machine
};

/// Sets the hosts, processes and GPUs. Returns whether ssh starts them. Throws UsageError.
bool choose_hosts(const HostChoice& choice, Translation& translation);

}  // namespace xlaunch
