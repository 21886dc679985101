#pragma once

#include <optional>
#include <string>

#include "lib/base/environment.h"
#include "lib/base/job_attempt.h"
#include "lib/contract/settings.h"

// The variables between a launcher and its workers, written and read in this one place.
namespace xlaunch {

/// One process's place in its job. The defaults describe a process that runs alone.
struct WorkerPlace {
  int rank = 0;
  int world_size = 1;
  int local_rank = 0;
  int local_world_size = 1;
  int node_rank = 0;
  int nodes = 1;
  std::string master_addr = "127.0.0.1";
  int master_port = 0;
  std::string role = "default";
  std::string run_id = "none";
  int restart_count = 0;
  int max_restarts = 0;
  bool agent_serves_store = false;  // torchrun does; under xlaunch rank 0 does
  std::string error_file;           // where an exception is left in torchrun's format
  std::string status_file;          // see status_page.h; empty under another launcher
  JobAttempt attempt;               // only rank 0 needs it
};

/// torchrun's variables, and an XLAUNCH_* one for each setting that the runtime acts on.
Environment write_worker_env(const WorkerPlace& place, const Settings& settings);

/// Throws UsageError when the rank variables are partial or contradict each other.
WorkerPlace read_worker_place(const Environment& environment);

/// The settings that the runtime acts on.
Settings read_worker_settings(const Environment& environment);

}  // namespace xlaunch
