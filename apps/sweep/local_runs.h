#pragma once

#include "apps/sweep/device_pool.h"
#include "apps/sweep/events.h"

namespace xlaunch::sweep {

/// The runs of a sweep on this machine, each under an `xlaunch run` of its own.
class LocalRuns {
 public:
  /// Throws UsageError and ProgramError if any of them could not start.
  LocalRuns(const std::vector<Run>& runs, std::optional<int> parallel, Environment environment);

  /// The commands of those with these indices.
  [[nodiscard]] std::string describe(const std::vector<std::size_t>& pending) const;
  /// Returns when all have ended, with an exit code if a signal stopped the sweep. An error stops
  /// them too, and is thrown once they have ended.
  [[nodiscard]] std::optional<int> run(const std::vector<std::size_t>& pending,
                                       Events& events) const;

 private:
  class Scheduler;
  [[nodiscard]] std::vector<std::string> flags_of(std::size_t index) const;

  const std::vector<Run>& runs_;
  std::size_t parallel_;
  Environment environment_;
  std::vector<Resources> needs_;
  int threads_ = 1;
};

}  // namespace xlaunch::sweep
