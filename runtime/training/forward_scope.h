#pragma once

#include "runtime/training/step.h"

namespace xlaunch::detail {

/// What `model.scope()` enters: autocast, gathering, and for a filler the keeping of buffers.
Scope forward_scope(TrainingStep& step, Engine& engine, const torch::nn::Module& module,
                    const std::shared_ptr<ParameterSet>& set, bool is_filler);

}  // namespace xlaunch::detail
