#include "xlaunch/spawn.h"

#include <filesystem>
#include <iostream>

#include "lib/base/error.h"
#include "lib/base/find_program.h"
#include "lib/base/text.h"
#include "runtime/api/failure.h"
#include "runtime/api/rank_owner.h"
#include "runtime/api/spawned_ranks.h"

namespace xlaunch {
namespace {

std::vector<std::string> own_command() {
  std::vector<std::string> words = current_command();
  words.at(0) = std::filesystem::read_symlink("/proc/self/exe");
  return words;
}

/// Whether a launcher, a scheduler or an earlier `spawn` has started this process as a rank.
bool is_started_as_rank(const Environment& environment, int processes) {
  if (detail::is_child_of_rank(environment)) return false;
  if (detail::is_claimed(environment))
    throw UsageError("call xlaunch::spawn before the runtime is created, at the top of main");
  const WorkerPlace place = read_worker_place(environment);
  if (!lookup(environment, "RANK") && place.world_size == 1) return false;
  if (place.rank == 0 && place.local_world_size != processes) {
    std::cerr << concat("xlaunch: spawn(", processes, ") starts nothing, as this program was ",
                        "started as a job of ", place.world_size, " rank(s)\n");
  }
  return true;
}

int run_own_ranks(const Environment& environment, int processes) {
  Settings settings = read_worker_settings(environment);
  settings.set("hardware.processes", concat(processes), "xlaunch::spawn");
  std::vector<std::string> command = own_command();
  std::cout.flush();
  (void)std::fflush(nullptr);
  if (const auto launcher = find_program("xlaunch")) {
    command.insert(command.begin(), {*launcher, "run", "--standalone", "--no-python", "-n",
                                     concat(processes), "--"});
    detail::execute(command);
  }
  const SettingSpec& grace = *find_setting("recovery.grace_period");
  if (const auto text = lookup(environment, grace.variable()))
    settings.set(grace.key, *text, grace.variable());
  std::cerr << "xlaunch: the launcher is neither beside this program nor on PATH, so these ranks "
               "get no restarts and no report of a hang\n";
  for (const SettingSpec& spec : settings_table()) {
    if (!spec.for_runtime && &spec != &grace && lookup(environment, spec.variable()))
      std::cerr << concat("xlaunch: ", spec.variable(), " is not used without the launcher\n");
  }
  return detail::run_spawned_ranks(command, processes, settings);
}

}  // namespace

void spawn(int processes) {
  try {
    const Environment environment = current_environment();
    if (is_started_as_rank(environment, processes)) return;
    detail::exit_at_once(run_own_ranks(environment, processes));
  } catch (const std::exception& error) {
    std::cerr << concat("xlaunch: ", error.what(), '\n');
    detail::exit_at_once(dynamic_cast<const UsageError*>(&error) ? kExitUsage : kExitFailure);
  }
}

}  // namespace xlaunch
