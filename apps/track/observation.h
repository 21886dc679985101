#pragma once

#include "apps/common/runs/record.h"
#include "apps/common/slurm/queue_cache.h"

namespace xlaunch::track {

struct Observation {
  std::vector<AttemptRecord> attempts;
  std::optional<RunState> state;  // unless nothing tells
  bool is_queued = false;         // SLURM may yet start it, or start it again
  bool has_no_queue = false;      // it was given to SLURM, and squeue does not answer here
};

/// From the run's record, or else from what a sweep has noted, or from its locks.
Observation observe(const std::filesystem::path& folder, slurm::QueueCache& queue);

bool is_sweep_running(const std::filesystem::path& sweep_folder);

}  // namespace xlaunch::track
