#pragma once

#include <cstdint>
#include <functional>

namespace xlaunch {

/// The factor on each parameter group's learning rate, given the number of updates made so far.
using Schedule = std::function<double(std::int64_t updates)>;

/// Rises in equal steps, reaching 1 at update number `warmup_updates`, and stays there.
Schedule warmup_schedule(std::int64_t warmup_updates);

/// After the warm-up, these fall from 1 to `final_factor` at `total_updates`, and stay there.
Schedule linear_schedule(std::int64_t warmup_updates, std::int64_t total_updates,
                         double final_factor = 0);
Schedule cosine_schedule(std::int64_t warmup_updates, std::int64_t total_updates,
                         double final_factor = 0);

}  // namespace xlaunch
