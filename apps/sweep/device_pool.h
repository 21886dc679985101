#pragma once

#include <set>

#include "apps/common/hardware/hardware.h"
#include "apps/sweep/grid.h"

namespace xlaunch::sweep {

/// What a run needs of this machine while it lasts.
struct Demand {
  std::vector<std::string> devices;  // those that would do: ids for --gpus, or names of cores
  std::size_t count = 1;
  bool is_on_gpus = false;
  bool is_alone = false;           // it has a TPU, other hosts or a fixed port
  std::vector<std::string> flags;  // further ones for `xlaunch run`
};

/// Throws UsageError and ProgramError for a run that could not start here.
Demand demand_of(const Run& run, const Hardware& hardware, const Environment& environment);

/// The threads for each process that fill the cores when the most processes run at once.
int threads_for_each(const std::vector<Demand>& demands, std::size_t parallel, int cores);

/// Lends each GPU and core to one run at a time.
class DevicePool {
 public:
  /// Nothing until enough of them are free.
  std::optional<std::vector<std::string>> take(const Demand& demand);
  void give_back(const std::vector<std::string>& devices);

 private:
  std::set<std::string> taken_;
};

}  // namespace xlaunch::sweep
