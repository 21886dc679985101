#pragma once

#include <map>
#include <optional>
#include <string>

#include "apps/common/options/command_line.h"

namespace xlaunch {

/// torchrun's --rdzv-conf in our terms.
struct RendezvousConf {
  std::map<std::string, std::string> settings;  // by key
  std::optional<bool> is_host;
};

/// Throws UsageError for a key that would have no effect.
RendezvousConf read_rendezvous_conf(const FlagValue& flag);

}  // namespace xlaunch
