#pragma once

#include "runtime/checkpoint/stateful.h"
#include "runtime/training/step.h"

// What a checkpoint holds of a step's state.
namespace xlaunch::detail {

/// The count of steps, the loss scale, the random streams and the log.
Stateful run_state(TrainingStep& step, Engine& engine, MetricLog& log);

/// Adds its counts of updates to what is saved of an optimizer.
Stateful with_update_state(Stateful optimizer, const std::shared_ptr<UpdateState>& state, int rank);

}  // namespace xlaunch::detail
