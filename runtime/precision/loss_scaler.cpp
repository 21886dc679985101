#include "runtime/precision/loss_scaler.h"

#include <ATen/ops/full.h>

#include "runtime/torch_compat/private_calls.h"

namespace xlaunch::detail {
namespace {

constexpr double kInitialScale = 0x1p16;
constexpr double kLargestScale = 0x1p48;
constexpr int kGrowthInterval = 2000;

}  // namespace

LossScaler::LossScaler(bool is_on, c10::Device device) {
  if (!is_on) return;
  scale_ = at::full({}, kInitialScale, at::TensorOptions(device).dtype(at::kFloat));
  clean_updates_ = scale_.new_zeros({}, at::kInt);
}

void LossScaler::note_update(const at::Tensor& overflow) const {
  at::Tensor scale = scale_;
  at::Tensor clean_updates = clean_updates_;
  torch_private::_amp_update_scale_(scale, clean_updates, overflow, 2, 0.5, kGrowthInterval);
  scale.clamp_(kSmallestScale, kLargestScale);
}

LossScaler::State LossScaler::state() const {
  return {scale_.item<double>(), clean_updates_.item<int>()};
}

void LossScaler::restore(State state) const {
  scale_.fill_(state.scale);
  clean_updates_.fill_(state.clean_updates);
}

}  // namespace xlaunch::detail
