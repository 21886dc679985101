#pragma once

#include "lib/contract/status_page.h"

namespace xlaunch::detail {

/// While one exists, SIGTERM, SIGUSR1 and SIGINT only leave a request to stop. They still kill at
/// once if the launcher is aborting the job, and so does a second Ctrl-C. In a forked child they
/// act as they did before.
class StopSignals {
 public:
  explicit StopSignals(const StatusPage& status);
  StopSignals(const StopSignals&) = delete;
  StopSignals& operator=(const StopSignals&) = delete;
  ~StopSignals();

  [[nodiscard]] static bool were_received();
};

}  // namespace xlaunch::detail
