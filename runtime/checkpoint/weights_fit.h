#pragma once

#include <set>

#include "runtime/checkpoint/weights_reader.h"
#include "xlaunch/model.h"

namespace xlaunch::detail {

struct WeightsFit {
  /// The model's tensors, in its order, each with the file's name for its values.
  NamedTensors targets;
  LoadResult left_over;
};

/// Pairs a file's tensors with a model's. If they do not fit, it throws std::invalid_argument with
/// the options that would make them.
WeightsFit fit_weights(const WeightsReader& file, const NamedTensors& tensors,
                       const std::set<std::string>& non_persistent, const LoadOptions& options);

}  // namespace xlaunch::detail
