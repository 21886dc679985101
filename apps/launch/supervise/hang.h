#pragma once

#include <cstdint>
#include <vector>

#include "apps/common/process/clock.h"
#include "apps/launch/supervise/outcome.h"

// Deciding that ranks wait in vain.
namespace xlaunch {

/// Times each rank's present wait. It counts only the time that it is told of, so that a job which
/// was suspended has not hung.
class HangWatch {
 public:
  enum class Finding : std::uint8_t {
    kNothing,
    kSlow,  // given once for each stall
    kHung,
    kDeserted,  // see left_before_wait
  };

  HangWatch(Seconds warning, Seconds timeout) : warning_(warning), timeout_(timeout) {}

  /// `elapsed` is how long the job has run since the last look.
  Finding look(const std::vector<RankOutcome>& ranks, Seconds elapsed);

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

/// The ranks that exited with 0 short of a collective in which all that are left now wait.
std::vector<int> left_before_wait(const std::vector<RankOutcome>& ranks);

/// The ranks that exited with 0 short of a collective that then broke under another, if nothing
/// else has gone wrong. With `however_far`, also those that had entered as many collectives.
std::vector<int> left_before_failure(const std::vector<RankOutcome>& ranks, bool however_far);

}  // namespace xlaunch
