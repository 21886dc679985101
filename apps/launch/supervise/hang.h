#pragma once

#include <cstdint>
#include <vector>

#include "apps/common/process/clock.h"
#include "apps/launch/supervise/outcome.h"

// Hang detection.
namespace xlaunch {

/// Times each rank's present wait. It counts only `elapsed` time, so a suspension is not a hang.
class HangDetector {
 public:
  enum class Finding : std::uint8_t {
    kNothing,
    kSlow,  // given once for each stall
    kHung,
    kEarlyExit,  // see exited_before_wait
  };

  HangDetector(Seconds warning, Seconds timeout) : warning_(warning), timeout_(timeout) {}

  /// `elapsed` is how long the job has run since the last call.
  Finding update(const std::vector<RankOutcome>& ranks, Seconds elapsed);

  [[nodiscard]] Seconds warning() const { return warning_; }
  [[nodiscard]] Seconds timeout() const { return timeout_; }

 private:
  struct Wait {
    std::int64_t number = -1;
    std::int64_t began_ns = 0;
    Seconds length{0};
  };

  Seconds warning_;
  Seconds timeout_;
  std::vector<Wait> waits_;
  bool has_warned_ = false;
};

/// The ranks that exited with 0 before a collective in which all the running ranks now wait.
std::vector<int> exited_before_wait(const std::vector<RankOutcome>& ranks);

/// The ranks that exited with 0 before a collective that then failed on another rank, if nothing
/// else went wrong. With `whatever_count`, also those that had entered as many collectives.
std::vector<int> exited_before_failure(const std::vector<RankOutcome>& ranks, bool whatever_count);

}  // namespace xlaunch
