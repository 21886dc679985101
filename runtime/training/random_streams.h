#pragma once

#include "runtime/device/random.h"

namespace xlaunch::detail {

/// Until training begins all ranks draw the same numbers, so that they build the same data.
struct RandomStreams {
  void split_by_rank() {
    if (!std::exchange(are_split, true)) seed_generators_by_rank(device, rank);
  }

  c10::Device device;
  int rank;
  std::int64_t seed;
  bool are_split = false;
};

}  // namespace xlaunch::detail
