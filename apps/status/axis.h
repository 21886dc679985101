#pragma once

#include <string>
#include <vector>

namespace xlaunch::status {

/// A plot's range of values, with round ticks. It computes in long double, so that the range of any
/// two doubles is finite and not 0.
class Axis {
 public:
  struct Tick {
    double position;
    std::string label;
  };

  /// Whole ticks, such as "20k", from one end to the other.
  static Axis of_steps(long double low, long double high);
  /// These leave a margin at both ends. A logarithmic one needs two decades above 0.
  static Axis linear(long double low, long double high);
  static Axis logarithmic(long double low, long double high);

  /// From 0 at the low end to 1.
  [[nodiscard]] double position(long double value) const;
  [[nodiscard]] const std::vector<Tick>& ticks() const { return ticks_; }
  [[nodiscard]] bool is_logarithmic() const { return is_logarithmic_; }

 private:
  Axis(long double low, long double high) : low_(low), high_(high) {}

  template <typename Label>
  void add_ticks(long double spacing, const Label& label);

  long double low_;
  long double high_;
  bool is_logarithmic_ = false;
  std::vector<Tick> ticks_;
};

}  // namespace xlaunch::status
