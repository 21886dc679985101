#pragma once

#include <optional>

#include "apps/common/options/command_line.h"
#include "lib/contract/settings.h"

namespace xlaunch {

/// What torchrun's --rdzv-* flags say beyond the settings.
struct RendezvousOptions {
  bool uses_c10d = false;       // --rdzv-backend
  std::optional<bool> is_host;  // from --rdzv-conf
};

/// Also gives the settings what those flags are other names for. Throws UsageError.
RendezvousOptions read_rendezvous_options(const CommandLine& line, const Environment& environment,
                                          Settings& settings);

}  // namespace xlaunch
