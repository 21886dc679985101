#pragma once

#include <ATen/core/Tensor.h>

namespace xlaunch::detail {

/// The factor that keeps fp16 gradients from underflowing, with PyTorch's constants. Every rank
/// sees the same overflows, so all hold the same scale. It is kept on the device, so that a
/// backward pass need not wait to learn whether the update before it overflowed.
class LossScaler {
 public:
  static constexpr double kSmallestScale = 0x1p-24;

  struct State {
    double scale;
    int clean_updates;
  };

  LossScaler(bool is_on, c10::Device device);

  [[nodiscard]] bool is_on() const { return scale_.defined(); }
  /// Undefined if it is off.
  [[nodiscard]] const at::Tensor& scale() const { return scale_; }
  /// `overflow` is 1 or 0, in fp32.
  void note_update(const at::Tensor& overflow) const;

  /// Waits for the device.
  [[nodiscard]] State state() const;
  void restore(State state) const;

 private:
  at::Tensor scale_;
  at::Tensor clean_updates_;
};

}  // namespace xlaunch::detail
