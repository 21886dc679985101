#include "apps/common/commands/commands.h"

#include <unistd.h>

#include <filesystem>

#include "apps/common/net/network.h"
#include "apps/common/plan/ssh_plan.h"
#include "apps/common/plan/xla_files.h"
#include "apps/common/process/program.h"
#include "apps/doctor/machine.h"
#include "lib/base/error.h"
#include "lib/base/signals.h"
#include "lib/base/text.h"
#include "lib/contract/config_path.h"

namespace xlaunch {
namespace fs = std::filesystem;
namespace {

constexpr std::string_view kHelp =
    R"(Reports the hardware, versions and limits, then starts a small job with your settings, in which
the ranks meet and check an all-reduce. On a TPU or a PJRT plugin it also reports the plugin, and
runs a small program. Exits with 1 if there is something to fix.

Usage: xlaunch doctor [OPTIONS]

It takes the config file and the options of `xlaunch run`, such as -n 2 or --config FILE.
For a job on several nodes, start it on each as you would `xlaunch run`, or give --hosts.
)";

constexpr std::string_view kTopic = "all-reduce";
// In seconds; a training job's half hour would be too long here.
constexpr std::string_view kProbeTimeout = "60";

/// The job that checks the all-reduce.
struct ProbeJob {
  Settings settings;
  std::string probe;
  std::string remedy;  // for a failure whose exit code tells no more
};

void report_config(const CommandLine& line, const Environment& environment, Findings& findings) {
  const auto flag = line.find("config");
  if (!line.accelerate_file.empty()) {
    findings.fact("accelerate file", line.accelerate_file);
    if (!flag) return;
  }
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
  for (const WorkerPlan& worker : plan.workers) {
    if (worker.cpus.empty()) continue;
    findings.fact("NUMA binding", concat("local rank ", worker.place.local_rank, " runs on CPUs ",
                                         cpu_list(worker.cpus)));
  }
  for (const std::string& blocker : plan.blockers) findings.problem("settings", blocker);
  if (const auto blocker = check_pjrt_plugin(settings)) findings.problem("plugin", *blocker);
}

std::string remedy_for(int exit_code, const ProbeJob& probe_job) {
  const std::string device = probe_job.settings.text("hardware.device");
  if (exit_code == kExitUsage && (device == "xla" || device == "tpu")) {
    return "do as the line above says. If it asks for xlaunch::xla, build xlaunch-probe again, "
           "with "
           "XLAUNCH_PJRT_INCLUDE_DIR set";
  }
  if (exit_code == kExitUsage) return "change the setting that is named above";
  if (exit_code == 126 || exit_code == 127) {
    return concat(probe_job.probe,
                  " or one of its libraries is missing on the node that is named above");
  }
  return probe_job.remedy;
}

ProbeJob examine_this_node(const RunOptions& options, const Hardware& hardware,
                           const Environment& inherited, Findings& findings) {
  const LaunchPlan plan = make_plan(options, hardware, inherited);
  check_plan(plan, hardware, findings);
  check_limits(plan, findings);
  check_network(plan, with_env_table(inherited, options.settings), findings);
  ProbeJob probe_job{plan.settings, options.argv.front(), "the cause is named above"};
  if (plan.has_other_nodes()) {
    probe_job.remedy = concat("start the doctor on all ", plan.rendezvous.max_nodes,
                              " nodes with the same settings, and let them reach each other on any "
                              "port, and ",
                              format_endpoint(plan.rendezvous.address, plan.rendezvous.port));
  }
  return probe_job;
}

/// This machine need not be one of the hosts, so its devices and limits say nothing about the job.
ProbeJob examine_ssh_job(const SshPlan& ssh, const RunOptions& options, Findings& findings) {
  findings.fact("job", concat(ssh.nodes.size(),
                              " node(s) through ssh; for a host's own limits, "
                              "run `xlaunch doctor --standalone` on it"));
  return {options.settings, options.argv.front(),
          "every host must let ssh in without a password, and reach the others on any port"};
}

/// Returns the job's exit code, or 0 if none was started.
int try_all_reduce(CommandFunction run, std::vector<std::string> arguments,
                   const ProbeJob& probe_job, Findings& findings) {
  const std::string& probe = probe_job.probe;
  if (findings.problems() > 0) {
    findings.warning(kTopic, "not tried, as the job would not start");
    return 0;
  }
  if (access(probe.c_str(), F_OK) != 0) {
    findings.problem(kTopic, concat("not tried, as ", probe,
                                    " is absent. It must be built against your libtorch: in a "
                                    "project that uses xlaunch, run `cmake --build BUILD_FOLDER "
                                    "--target xlaunch-probe`, and copy the program there"));
    return 0;
  }
  // Fail fast. The user's own flags come later, and so override these.
  std::vector<std::string> flags = {"--max-restarts=0"};
  for (const char* key : {"recovery.hang_timeout", "cluster.join_timeout"}) {
    if (probe_job.settings.origin(key)) continue;
    flags.push_back(concat("--", find_setting(key)->flag, '=', kProbeTimeout));
  }
  arguments.push_back(probe);
  arguments.insert(arguments.begin(), flags.begin(), flags.end());
  int exit_code = kExitUsage;
  try {
    exit_code = run(arguments);
  } catch (const std::runtime_error& error) {
    findings.problem(kTopic, error.what());
    return exit_code;
  }
  if (exit_code == 0) {
    findings.fact(kTopic, "the ranks met, and every one got the right sums");
  } else if (exit_code != exit_code_of_signal(SIGINT)) {
    findings.problem(kTopic, concat("failed with exit code ", exit_code, "; ",
                                    remedy_for(exit_code, probe_job)));
  }
  return exit_code;
}

}  // namespace

int doctor_command(const std::vector<std::string>& arguments, CommandFunction run) {
  const Environment inherited = current_environment();
  CommandLine line = parse_command_line(arguments, inherited, {.command = "doctor"});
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
  line.program = {own_executable().replace_filename("xlaunch-probe").string()};
  const RunOptions options = read_run_options(line, inherited);
  const Hardware hardware = detect_hardware(with_env_table(inherited, options.settings));

  Findings findings;
  report_versions(findings);
  findings.fact("hardware", describe_hardware(hardware));
  report_config(line, inherited, findings);
  const auto ssh = make_ssh_plan(line, options, inherited);
  const ProbeJob probe_job = ssh ? examine_ssh_job(*ssh, options, findings)
                                 : examine_this_node(options, hardware, inherited, findings);
  // With the job's own id, the probe would join that job if it is running.
  std::vector<std::string> with_id = arguments;
  with_id.push_back("--rdzv-id=doctor-" + options.run_id.value_or("none"));
  const int exit_code = try_all_reduce(run, with_id, probe_job, findings);
  if (exit_code == exit_code_of_signal(SIGINT)) return exit_code;
  std::cout << '\n'
            << (findings.problems() == 0 ? "Nothing" : concat(findings.problems(), " thing(s)"))
            << " to fix, and " << findings.warnings() << " warning(s).\n";
  return findings.problems() == 0 ? 0 : kExitFailure;
}

}  // namespace xlaunch
