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

/// Finds a rank that the others keep waiting for. It compares them window by window, so that one
/// long delay, such as an evaluation on one rank, does not make a straggler.
class StragglerDetector {
 public:
  void update(const std::vector<RankOutcome>& ranks, Instant now);
  /// After a suspension, during which the ranks' own clocks kept running.
  void drop_window() { window_began_.reset(); }
  [[nodiscard]] std::optional<Straggler> result() const;

 private:
  struct RankStats {
    int rank = 0;
    std::int64_t step = 0;       // when this window began
    std::int64_t waited_ns = 0;  // likewise
    Seconds waited{0};
    int slow_windows = 0;
  };

  void evaluate_window(const std::vector<RankOutcome>& ranks, Seconds length);

  std::vector<RankStats> stats_;
  std::optional<Instant> window_began_;
  int windows_ = 0;
  Seconds watched_{0};
};

std::string describe_straggler(const Straggler& straggler, std::string_view host);

}  // namespace xlaunch
