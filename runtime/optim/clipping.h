#pragma once

#include "runtime/parallel/accumulation_state.h"

// On a window whose gradients are reduced. Nothing here waits for the device.
namespace xlaunch::detail {

/// The norm of the whole gradient, the same on every rank. Collective.
at::Tensor gradient_norm(const AccumulationState& accumulation, const Layout& layout,
                         c10::Device device);

void scale_to_norm(const AccumulationState& accumulation, const at::Tensor& norm, double max_norm);
void clamp_gradients(const AccumulationState& accumulation, double max_value);

}  // namespace xlaunch::detail
