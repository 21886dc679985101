#pragma once

#include <optional>

#include "apps/common/options/command_line.h"
#include "lib/base/job_attempt.h"
#include "lib/contract/settings.h"

namespace xlaunch {

/// What torchrun's --rdzv-* flags say beyond the settings.
struct RendezvousOptions {
  struct Etcd {
    std::string host = "localhost";
    int port = 2379;
    std::string prefix = "/xlaunch";
  };

  bool uses_c10d = false;  // --rdzv-backend
  std::optional<Etcd> etcd;
  std::optional<std::string> local_address;
  // From --rdzv-conf.
  std::optional<bool> is_host;
  std::optional<double> read_timeout;
  std::optional<double> close_timeout;
  /// From a driver that starts a job's launchers more than once, as Ray's does.
  std::optional<JobAttempt> first_attempt;
  std::vector<std::string> notes;
};

/// Also gives the settings what those flags are other names for. Throws UsageError.
RendezvousOptions read_rendezvous_options(const CommandLine& line, const Environment& environment,
                                          Settings& settings);

}  // namespace xlaunch
