#pragma once

#include "apps/common/runs/record.h"

namespace xlaunch::track {

struct Observation {
  std::vector<AttemptRecord> attempts;
  std::optional<RunState> state;  // unless nothing tells
  bool is_queued = false;         // SLURM may yet start it, or start it again
};

/// From the run's record, or else from what a sweep has noted, or from the lock on its log.
Observation observe(const std::filesystem::path& folder);

bool is_sweep_running(const std::filesystem::path& sweep_folder);

}  // namespace xlaunch::track
