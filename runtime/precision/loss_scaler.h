#pragma once

#include <algorithm>

namespace xlaunch::detail {

/// The factor that keeps fp16 gradients from underflowing, with PyTorch's constants. Every rank
/// hears of the same overflows, so all hold the same scale.
class LossScaler {
 public:
  explicit LossScaler(bool is_on) : is_on_(is_on), scale_(is_on ? kInitialScale : 1) {}

  [[nodiscard]] bool is_on() const { return is_on_; }
  [[nodiscard]] double scale() const { return scale_; }

  [[nodiscard]] bool is_at_floor() const { return scale_ == kSmallestScale; }
  [[nodiscard]] int clean_updates() const { return clean_updates_; }

  void restore(double scale, int clean_updates) {
    scale_ = scale;
    clean_updates_ = clean_updates;
  }

  void note_update(bool overflowed) {
    clean_updates_ = overflowed ? 0 : (clean_updates_ + 1) % kGrowthInterval;
    if (clean_updates_ != 0) return;
    scale_ = std::clamp(overflowed ? scale_ / 2 : scale_ * 2, kSmallestScale, kLargestScale);
  }

 private:
  static constexpr double kInitialScale = 0x1p16;
  static constexpr double kSmallestScale = 0x1p-24;
  static constexpr double kLargestScale = 0x1p48;
  static constexpr int kGrowthInterval = 2000;

  bool is_on_;
  double scale_;
  int clean_updates_ = 0;
};

}  // namespace xlaunch::detail
