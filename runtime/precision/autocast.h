#pragma once

#include <c10/core/Device.h>
#include <c10/core/ScalarType.h>

#include "xlaunch/model.h"

namespace xlaunch::detail {

struct AutocastState {
  static AutocastState current(c10::Device id);
  /// fp32 leaves autocast as the program has it.
  static AutocastState for_precision(const std::string& precision, c10::Device id);

  /// Casts of weights are not cached: a cache would outlive updates, keep sharded weights whole,
  /// and hand a training pass the casts of a pass without gradients.
  Scope enter() const;
  /// Unlike `enter`, this also turns it off.
  Scope impose() const;

  c10::DeviceType device = c10::kCPU;
  bool is_on = false;
  c10::ScalarType type = c10::kBFloat16;
};

}  // namespace xlaunch::detail
