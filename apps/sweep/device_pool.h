#pragma once

#include <set>

#include "apps/common/hardware/hardware.h"
#include "apps/sweep/grid.h"

namespace xlaunch::sweep {

/// What a run needs of this machine while it lasts.
struct Resources {
  std::vector<std::string> devices;  // the candidates: ids for --gpus, or names of cores
  std::size_t count = 1;
  bool is_on_gpus = false;
  bool is_exclusive = false;       // it has a TPU, other hosts or a fixed port
  std::vector<std::string> flags;  // further ones for `xlaunch run`
};

/// Throws UsageError and ProgramError for a run that could not start here.
Resources resources_of(const Run& run, const Hardware& hardware, const Environment& environment);

/// Threads per process, such that the most processes that run at once fill the cores.
int threads_for_each(const std::vector<Resources>& all_needs, std::size_t parallel, int cores);

/// Assigns each GPU and core to one run at a time.
class DevicePool {
 public:
  /// Nothing until enough of them are free.
  std::optional<std::vector<std::string>> take(const Resources& needs);
  void release(const std::vector<std::string>& devices);

 private:
  std::set<std::string> taken_;
};

}  // namespace xlaunch::sweep
