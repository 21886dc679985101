#include "lib/contract/worker_env.h"

#include <vector>

#include "lib/base/error.h"
#include "lib/base/text.h"
#include "lib/contract/integer_variable.h"
#include "lib/contract/starters.h"

namespace xlaunch {
namespace {

constexpr const char* kAttemptVariable = "XLAUNCH_ATTEMPT";

void require(const Environment& environment, std::string_view because,
             const std::vector<std::string>& names) {
  std::vector<std::string> missing;
  for (const auto& name : names) {
    if (!lookup(environment, name)) missing.push_back(name);
  }
  if (missing.empty()) return;
  throw UsageError(concat(because, " is set, but not ", join(missing, " and "),
                          "; start the program with `xlaunch run`, or unset RANK, LOCAL_RANK and "
                          "WORLD_SIZE to run it alone"));
}

/// A batch script may have exported some of torchrun's variables too.
WorkerPlace place_of_task(const SchedulerTask& task, const Environment& environment) {
  WorkerPlace place = task.place;
  const auto require_same = [&](std::string_view name, int value) {
    if (read_integer(environment, name, value, 0) == value) return;
    throw UsageError(concat(name, " is ", lookup(environment, name).value_or(""), ", but ",
                            task.starter, " makes it ", value, "; unset it, or set RANK too"));
  };
  require_same("WORLD_SIZE", place.world_size);
  require_same("LOCAL_RANK", place.local_rank);
  place.master_addr = lookup(environment, "MASTER_ADDR").value_or(place.master_addr);
  place.master_port = read_integer(environment, "MASTER_PORT", place.master_port, 1, 65535);
  if (place.master_addr.empty()) {
    throw UsageError(concat(
        task.starter, " does not tell the ranks where rank 0 is; give them its ",
        "host in MASTER_ADDR, as by putting `env MASTER_ADDR=node0` before the ", "program"));
  }
  return place;
}

WorkerPlace place_in(const Environment& environment) {
  if (const auto task = find_scheduler_task(environment)) return place_of_task(*task, environment);
  for (const char* name : {"RANK", "WORLD_SIZE", "LOCAL_RANK"}) {
    if (lookup(environment, name)) require(environment, name, {"RANK", "WORLD_SIZE"});
  }
  WorkerPlace place;
  place.world_size = read_integer(environment, "WORLD_SIZE", 1, 1);
  place.rank = read_integer(environment, "RANK", 0, 0, place.world_size - 1);
  if (place.world_size > 1) require(environment, "WORLD_SIZE", {"MASTER_ADDR", "MASTER_PORT"});

  // Kubeflow and hand-written scripts give only the global rank: one process a node.
  const int unsized_local_rank = read_integer(environment, "LOCAL_RANK", 0, 0, place.rank);
  place.local_world_size =
      read_integer(environment, "LOCAL_WORLD_SIZE", unsized_local_rank + 1, 1, place.world_size);
  place.local_rank = read_integer(environment, "LOCAL_RANK", 0, 0, place.local_world_size - 1);
  const int even_nodes = (place.world_size + place.local_world_size - 1) / place.local_world_size;
  place.nodes = read_integer(environment, "GROUP_WORLD_SIZE", even_nodes, 1, place.world_size);
  place.node_rank = read_integer(environment, "GROUP_RANK", place.rank / place.local_world_size, 0,
                                 place.nodes - 1);

  place.master_addr = lookup(environment, "MASTER_ADDR").value_or(place.master_addr);
  place.master_port = read_integer(environment, "MASTER_PORT", 0, 1, 65535);
  place.role = lookup(environment, "ROLE_NAME").value_or(place.role);
  place.run_id = lookup(environment, "TORCHELASTIC_RUN_ID").value_or(place.run_id);
  place.restart_count = read_integer(environment, "TORCHELASTIC_RESTART_COUNT", 0, 0);
  place.max_restarts = read_integer(environment, "TORCHELASTIC_MAX_RESTARTS", 0, 0);
  place.agent_serves_store = lookup(environment, "TORCHELASTIC_USE_AGENT_STORE") == "True";
  place.error_file = lookup(environment, "TORCHELASTIC_ERROR_FILE").value_or("");
  place.status_file = lookup(environment, "XLAUNCH_STATUS_FILE").value_or("");
  const auto attempt = split(lookup(environment, kAttemptVariable).value_or(""), ',');
  if (attempt.size() == 2) place.attempt = {attempt[0], parse_integer(attempt[1]).value_or(0)};
  return place;
}

}  // namespace

Environment write_worker_env(const WorkerPlace& place, const Settings& settings) {
  using std::to_string;
  Environment environment = {
      {"RANK", to_string(place.rank)},
      {"LOCAL_RANK", to_string(place.local_rank)},
      {"WORLD_SIZE", to_string(place.world_size)},
      {"LOCAL_WORLD_SIZE", to_string(place.local_world_size)},
      {"GROUP_RANK", to_string(place.node_rank)},
      {"GROUP_WORLD_SIZE", to_string(place.nodes)},
      {"ROLE_RANK", to_string(place.rank)},
      {"ROLE_NAME", place.role},
      {"ROLE_WORLD_SIZE", to_string(place.world_size)},
      {"MASTER_ADDR", place.master_addr},
      {"MASTER_PORT", to_string(place.master_port)},
      {"TORCHELASTIC_RESTART_COUNT", to_string(place.restart_count)},
      {"TORCHELASTIC_MAX_RESTARTS", to_string(place.max_restarts)},
      {"TORCHELASTIC_RUN_ID", place.run_id},
      {"TORCHELASTIC_USE_AGENT_STORE", place.agent_serves_store ? "True" : "False"},
      {"TORCHELASTIC_ERROR_FILE", place.error_file},
      {"XLAUNCH_STATUS_FILE", place.status_file},
      {kAttemptVariable,
       place.attempt.job.empty() ? "" : concat(place.attempt.job, ',', place.attempt.generation)},
  };
  for (const SettingSpec& spec : settings_table()) {
    if (spec.for_runtime) environment[spec.variable()] = settings.text(spec.key);
  }
  return environment;
}

WorkerPlace read_worker_place(const Environment& environment) {
  return place_in(without_submitting_worker(environment));
}

Settings read_worker_settings(const Environment& environment) {
  Settings settings;
  for (const SettingSpec& spec : settings_table()) {
    const auto text = lookup(environment, spec.variable());
    if (spec.for_runtime && text) settings.set(spec.key, *text, spec.variable());
  }
  return settings;
}

}  // namespace xlaunch
