#include "apps/doctor/command.h"

#include <unistd.h>

#include <csignal>
#include <filesystem>

#include "apps/doctor/machine.h"
#include "apps/launch/run_command.h"
#include "lib/config_path.h"
#include "lib/error.h"
#include "lib/text.h"

namespace xlaunch {
namespace fs = std::filesystem;
namespace {

constexpr std::string_view kHelp =
    R"(Reports the hardware, versions and limits, then starts a small job with your settings, in which
the ranks meet and check an all-reduce. Exits with 1 if there is something to fix.

Usage: xlaunch doctor [OPTIONS]

It takes the config file and the options of `xlaunch run`, such as -n 2 or --config FILE.
For a job on several nodes, start it on each, as you would `xlaunch run`.
)";

constexpr std::string_view kTopic = "all-reduce";
// Nobody would sit out the half hour that a training job is allowed.
constexpr std::string_view kPatience = "60";

void report_config(const CommandLine& line, const Environment& environment, Findings& findings) {
  const auto flag = line.find("config");
  const auto file = flag ? fs::path(flag->text) : find_config_file(environment);
  findings.fact("config file", file ? file->string() : "none; `xlaunch config` writes one");
}

void check_plan(const LaunchPlan& plan, const Hardware& hardware, Findings& findings) {
  const Settings& settings = plan.settings;
  const std::string job =
      concat(plan.workers.front().place.nodes, " node(s), here ", plan.workers.size(), " x ",
             settings.text("hardware.device"), ", ", settings.text("training.precision"), ", ",
             settings.text("training.sharding"));
  if (std::ssize(plan.workers) > hardware.cores) {
    findings.warning("job", concat(job, "; they take turns on ", hardware.cores,
                                   " core(s), so lower -n or allow more cores"));
  } else {
    findings.fact("job", job);
  }
  for (const std::string& obstacle : plan.obstacles) findings.problem("settings", obstacle);
}

std::string remedy_for(int exit_code, const LaunchPlan& plan) {
  const WorkerPlace& place = plan.workers.front().place;
  if (exit_code == kExitUsage) return "change the setting that is named above";
  if (exit_code == 126 || exit_code == 127) {
    return "the probe or one of its libraries cannot be loaded; build it again on this machine";
  }
  if (place.nodes == 1) return "the cause is named above";
  return concat("start the doctor on all ", place.nodes,
                " nodes with the same settings, and let "
                "them reach each other, and ",
                place.master_addr, " on ports ", place.master_port, " and ", place.master_port + 1);
}

/// Returns the job's exit code, or 0 if none was started.
int try_all_reduce(std::vector<std::string> arguments, const LaunchPlan& plan, Findings& findings) {
  const std::string& probe = plan.argv.front();
  if (findings.problems() > 0) {
    findings.warning(kTopic, "not tried, as the job would not start");
    return 0;
  }
  if (plan.settings.text("hardware.device") == "tpu") {
    findings.warning(kTopic, "not tried, as the probe uses libtorch, which has no TPU device");
    return 0;
  }
  if (access(probe.c_str(), F_OK) != 0) {
    findings.problem(kTopic, concat("not tried, as ", probe,
                                    " is absent. It needs libtorch, and "
                                    "is built with the runtime: scripts/build.sh xlaunch-probe"));
    return 0;
  }
  // The first failure is the answer.
  std::vector<std::string> flags = {"--max-restarts=0"};
  if (!plan.settings.origin("recovery.hang_timeout")) {
    flags.push_back(concat("--hang-timeout=", kPatience));
  }
  arguments.insert(arguments.begin(), flags.begin(), flags.end());
  int exit_code = kExitUsage;
  try {
    exit_code = run_command(arguments);
  } catch (const std::runtime_error& error) {
    findings.problem(kTopic, error.what());
    return exit_code;
  }
  if (exit_code == 0) {
    findings.fact(kTopic, "the ranks met, and every one got the right sums");
  } else if (exit_code != 128 + SIGINT) {
    findings.problem(
        kTopic, concat("failed with exit code ", exit_code, "; ", remedy_for(exit_code, plan)));
  }
  return exit_code;
}

}  // namespace

int doctor_command(const std::vector<std::string>& arguments) {
  const Environment inherited = current_environment();
  CommandLine line = parse_command_line(arguments, inherited);
  if (line.has("help")) {
    std::cout << kHelp;
    return 0;
  }
  if (!line.program.empty()) {
    throw UsageError(
        concat("doctor runs a program of its own; leave out ", quote(line.program[0])));
  }
  for (const char* name : {"dry-run", "json", "module", "run-path"}) {
    if (const auto flag = line.find(name)) {
      throw UsageError(concat(flag->origin, " is for `xlaunch run`; leave it out"));
    }
  }
  line.program = {fs::read_symlink("/proc/self/exe").replace_filename("xlaunch-probe").string()};
  const RunOptions options = read_run_options(line, inherited);
  const Environment environment = with_env_table(inherited, options.settings);
  const Hardware hardware = detect_hardware(environment);

  Findings findings;
  report_versions(findings);
  report_hardware(hardware, findings);
  report_config(line, inherited, findings);
  const LaunchPlan plan = make_plan(options, hardware, inherited);
  check_plan(plan, hardware, findings);
  check_limits(plan, findings);
  check_network(plan, environment, findings);

  std::vector<std::string> words = arguments;
  words.push_back(line.program.front());
  if (try_all_reduce(words, plan, findings) == 128 + SIGINT) return 128 + SIGINT;
  std::cout << '\n'
            << (findings.problems() == 0 ? "Nothing" : concat(findings.problems(), " thing(s)"))
            << " to fix, and " << findings.warnings() << " warning(s).\n";
  return findings.problems() == 0 ? 0 : kExitFailure;
}

}  // namespace xlaunch
