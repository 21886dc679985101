#pragma once

#include "lib/contract/worker_env.h"

// A rank's variables stay set, as the program may read them, so its children inherit them. The
// first process that creates a runtime therefore records itself as their owner.
namespace xlaunch::detail {

/// Takes the place that the variables give. A descendant of its owner runs alone instead.
WorkerPlace claim_place(const Environment& environment);

/// Whether a runtime has taken the place already, in this process or one that it descends from.
bool is_claimed(const Environment& environment);

/// Whether the variables are those of a rank that this process descends from.
bool is_child_of_rank(const Environment& environment);

}  // namespace xlaunch::detail
