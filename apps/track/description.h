#pragma once

#include "apps/common/runs/record.h"

// What MLflow is told of a run, apart from its metrics.
namespace xlaunch::track {

using Texts = std::map<std::string, std::string>;

/// The settings, the number of processes, the command, and each of its --flags.
Texts params_of(const AttemptRecord& attempt);
Texts tags_of(const std::vector<AttemptRecord>& attempts);

}  // namespace xlaunch::track
