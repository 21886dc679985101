#pragma once

#include <optional>
#include <string>
#include <vector>

#include "apps/common/hardware/hardware.h"
#include "apps/common/options/run_options.h"
#include "lib/contract/worker_env.h"

namespace xlaunch {

/// Where and on what terms the launchers of a job on several nodes meet.
struct Rendezvous {
  std::string address;  // of the coordinator, as it was given
  int port = 0;
  std::string job_id;
  int min_nodes = 1;
  int max_nodes = 1;
  /// Nodes are numbered as they come. Otherwise each brings its own number, and node 0 coordinates.
  bool numbers_nodes = false;
  std::optional<bool> is_host;  // this node coordinates; if unset, the one at `address` does

  [[nodiscard]] bool is_elastic() const { return min_nodes < max_nodes; }
  /// Once all have met, the coordinator stops listening and rank 0 takes the port.
  [[nodiscard]] bool shares_port() const { return !numbers_nodes; }
};

/// One node's part of a job.
struct NodeShare {
  int node_rank = 0;
  int nodes = 1;
  int first_rank = 0;
  int world_size = 1;
};

struct WorkerPlan {
  WorkerPlace place;      // its port, run id and files are settled for each attempt
  Environment variables;  // those beyond write_worker_env's
};

/// Everything that this node will start.
struct LaunchPlan {
  Settings settings;  // with the device resolved
  std::vector<std::string> argv;
  std::vector<WorkerPlan> workers;
  Rendezvous rendezvous;
  bool picks_port = false;    // each attempt takes a free one
  bool picks_run_id = false;  // each launch makes a unique one
  std::vector<std::string> notes;
  /// Why this machine cannot run the job as it stands; a dry run goes on regardless.
  std::vector<std::string> obstacles;

  [[nodiscard]] bool has_other_nodes() const { return rendezvous.max_nodes > 1; }
  /// Until this is called, the plan supposes that every node comes and is like this one.
  void assign(const NodeShare& share);
  /// What is set on top of the launcher's own environment for a worker at `place`.
  [[nodiscard]] Environment variables(const WorkerPlace& place) const;
};

/// A pure function: it opens nothing and resolves no name. Throws UsageError.
LaunchPlan make_plan(const RunOptions& options, const Hardware& hardware,
                     const Environment& inherited);

}  // namespace xlaunch
