#pragma once

#include <filesystem>

#include "apps/common/options/run_options.h"
#include "apps/ray/options.h"

namespace xlaunch {

struct RayPlan {
  std::string json;  // what python/xlaunch_ray/plan.py reads
  std::vector<std::string> notes;
};

/// A pure function. Throws UsageError for a flag that would decide what Ray does; the same setting
/// from a file or a variable only gets a note.
RayPlan make_ray_plan(const RayOptions& options, const Settings& settings,
                      const std::filesystem::path& launcher, const std::filesystem::path& folder);

}  // namespace xlaunch
