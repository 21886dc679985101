#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "apps/common/process/clock.h"
#include "apps/launch/supervise/outcome.h"

namespace xlaunch {

struct Straggler {
  int rank = 0;
  double own_share = 0;     // of the time, spent waiting
  double others_share = 0;  // their mean
};

/// Finds a rank that the others keep waiting for. It judges the run stretch by stretch, so that one
/// long pause, such as an evaluation on one rank, does not make a straggler.
class StragglerWatch {
 public:
  void look(const std::vector<RankOutcome>& ranks, Instant now);
  /// The ranks' own clocks went on while the job was suspended, so the stretch tells nothing.
  void drop_stretch() { stretch_began_.reset(); }
  [[nodiscard]] std::optional<Straggler> verdict() const;

 private:
  struct Tally {
    int rank = 0;
    std::int64_t step = 0;       // when this stretch began
    std::int64_t waited_ns = 0;  // likewise
    Seconds waited{0};
    int slow_stretches = 0;
  };

  void judge_stretch(const std::vector<RankOutcome>& ranks, Seconds length);

  std::vector<Tally> tallies_;
  std::optional<Instant> stretch_began_;
  int stretches_ = 0;
  Seconds watched_{0};
};

std::string describe_straggler(const Straggler& straggler, std::string_view host);

}  // namespace xlaunch
