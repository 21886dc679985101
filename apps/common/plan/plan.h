#pragma once

#include <optional>
#include <string>
#include <vector>

#include "apps/common/hardware/hardware.h"
#include "apps/common/options/run_options.h"
#include "apps/common/plan/rendezvous.h"
#include "lib/contract/worker_env.h"

namespace xlaunch {

/// One node's part of a job.
struct NodeAssignment {
  int node_rank = 0;
  int nodes = 1;
  int first_rank = 0;
  int world_size = 1;
};

struct WorkerPlan {
  WorkerPlace place;      // its port, run id and files are filled in for each attempt
  Environment variables;  // those beyond write_worker_env's
  CpuSet cpus;            // what it is bound to; none to keep the launcher's affinity
};

/// Everything that this node will start.
struct LaunchPlan {
  Settings settings;  // with the device resolved
  std::vector<std::string> argv;
  std::optional<std::ptrdiff_t> local_rank_index;  // where --local_rank=N goes into argv
  std::optional<int> debug_rank;                   // which runs under gdb, on whichever node
  std::vector<WorkerPlan> workers;
  Rendezvous rendezvous;
  bool picks_port = false;    // each attempt takes a free one
  bool picks_run_id = false;  // each launch makes a unique one
  std::vector<std::string> notes;
  /// Why this machine cannot run the job as it stands; a dry run goes on regardless.
  std::vector<std::string> blockers;

  [[nodiscard]] bool has_other_nodes() const { return rendezvous.max_nodes > 1; }
  /// Null unless --debug-rank names one of this node's.
  [[nodiscard]] const WorkerPlan* debugged_worker() const;
  /// Until this is called, the plan assumes that all nodes join and are like this one.
  /// Throws UsageError.
  void assign(const NodeAssignment& assignment);
  [[nodiscard]] std::vector<std::string> arguments(const WorkerPlace& place) const;
  /// What is set on top of the launcher's own environment for that worker.
  [[nodiscard]] Environment variables(const WorkerPlace& place) const;
};

/// A pure function: it opens nothing and resolves no name. Throws UsageError.
LaunchPlan make_plan(const RunOptions& options, const Hardware& hardware,
                     const Environment& inherited);

}  // namespace xlaunch
