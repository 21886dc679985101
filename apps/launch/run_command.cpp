#include "apps/launch/run_command.h"

#include <sys/utsname.h>

#include <iostream>

#include "apps/launch/dry_run.h"
#include "apps/launch/guardian.h"
#include "apps/launch/program.h"
#include "apps/launch/supervisor.h"
#include "lib/error.h"

namespace xlaunch {
namespace {

// Starting the GPU driver takes longer than all the rest of a launch, so a CPU job does not.
Hardware relevant_hardware(const Settings& settings, const Environment& environment) {
  if (settings.text("hardware.device") == "cpu") return {.cores = usable_cores()};
  return detect_hardware(environment);
}

std::string host_name() {
  utsname system{};
  checked(uname(&system), "cannot read the host's name");
  return system.nodename;
}

}  // namespace

int run_command(const std::vector<std::string>& arguments) {
  const Environment inherited = current_environment();
  const CommandLine line = parse_command_line(arguments, inherited);
  if (line.has("help")) {
    std::cout << run_help();
    return 0;
  }
  const RunOptions options = read_run_options(line, inherited);
  const Environment environment = with_env_table(inherited, options.settings);
  const LaunchPlan plan =
      make_plan(options, relevant_hardware(options.settings, environment), inherited);
  for (const std::string& note : plan.notes) std::cerr << "xlaunch: " << note << '\n';

  if (options.is_dry_run) {
    for (const std::string& obstacle : plan.obstacles) {
      std::cerr << "xlaunch: this would not start here: " << obstacle << '\n';
    }
    std::cout << (options.prints_json ? plan_as_json(plan) : plan_as_text(plan));
    return 0;
  }
  if (!plan.obstacles.empty()) throw UsageError(plan.obstacles.front());
  if (options.python_script) require_script(*options.python_script);
  const Job job{.plan = plan,
                .executable = find_executable(plan.argv.front(), environment),
                .inherited = inherited,
                .output = options.output,
                .host = host_name()};
  return run_guarded([&](int lifeline) { return supervise(job, lifeline); });
}

}  // namespace xlaunch
