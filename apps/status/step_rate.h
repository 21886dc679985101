#pragma once

#include <cstdint>
#include <deque>
#include <optional>

namespace xlaunch::status {

/// The speed of a run, from the times on its recent lines.
class StepRate {
 public:
  void add(std::int64_t step, double time);

  /// In steps a second, over about the last minute, and leaving out lines from before `since`.
  [[nodiscard]] std::optional<double> measure(double since) const;

 private:
  struct Sample {
    std::int64_t step = 0;
    double time = 0;
  };

  std::deque<Sample> samples_;
  Sample latest_;
};

}  // namespace xlaunch::status
