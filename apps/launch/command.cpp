#include "apps/common/commands/commands.h"

#include <iostream>

#include "apps/common/net/network.h"
#include "apps/common/plan/debugged_rank.h"
#include "apps/common/plan/xla_files.h"
#include "apps/common/process/program.h"
#include "apps/launch/dry_run.h"
#include "apps/launch/nodes/agent.h"
#include "apps/launch/open_files.h"
#include "apps/launch/ssh/remote_node.h"
#include "apps/launch/ssh/sessions.h"
#include "apps/launch/supervise/debugger.h"
#include "apps/launch/supervise/supervisor.h"
#include "lib/base/error.h"
#include "lib/base/host.h"

namespace xlaunch {
namespace {

/// Removes it from the environment, so that no worker inherits it.
std::string take_secret(Environment& environment) {
  std::string secret = lookup(environment, kSecretVariable).value_or("");
  environment.erase(kSecretVariable);
  return secret;
}

/// What each host would start, if its hardware is like this machine's.
void print_ssh_plan(const SshPlan& ssh, const RunOptions& options, const Hardware& hardware) {
  const std::vector<LaunchPlan> plans = plan_remote_nodes(ssh, hardware);
  if (options.prints_json) {
    std::cout << plan_as_json(plans);
    return;
  }
  for (std::size_t node = 0; node < plans.size(); ++node) {
    std::cout << describe_session(ssh, node) << plan_as_text(plans[node]);
  }
}

int run_through_ssh(const SshPlan& ssh, const RunOptions& options, const Environment& inherited,
                    const std::string& secret) {
  if (options.debug_rank) {
    throw UsageError(
        "--debug-rank needs a terminal, which a job through ssh does not give its hosts; start "
        "`xlaunch run` by hand on each, without --hosts or --hostfile");
  }
  if (options.is_dry_run) {
    print_ssh_plan(ssh, options, detect_hardware(inherited, options.is_cpu_only()));
    return 0;
  }
  if (const auto blocker = check_open_file_limit(ssh.nodes.size())) throw UsageError(*blocker);
  return supervise(options.settings, [&](EventLoop& loop) {
    return run_sessions(ssh, inherited, secret.empty() ? random_token() : secret, loop);
  });
}

/// Before any rank starts, and in the process that knows whether it is in the foreground.
void check_debugger(const Job& job, const Environment& environment) {
  if (job.plan.debugged_worker() == nullptr) return;
  if (const auto blocker = Debugger::find_blocker(job.executable, environment))
    throw UsageError(*blocker);
}

}  // namespace

int run_command(const std::vector<std::string>& arguments) {
  if (arguments.size() == 1 && arguments.front() == kRemoteNodeFlag) return run_remote_node();
  Environment inherited = current_environment();
  const std::string secret = take_secret(inherited);
  const CommandLine line = parse_command_line(arguments, inherited);
  if (line.has("help")) {
    std::cout << run_help();
    return 0;
  }
  RunOptions options = read_run_options(line, inherited);
  if (options.debug_rank) turn_off_timeouts(options.settings);
  if (const auto ssh = make_ssh_plan(line, options, inherited)) {
    return run_through_ssh(*ssh, options, inherited, secret);
  }
  const Environment environment = with_env_table(inherited, options.settings);
  LaunchPlan plan =
      make_plan(options, detect_hardware(environment, options.is_cpu_only()), inherited);
  if (auto blocker = check_pjrt_plugin(plan.settings)) plan.blockers.push_back(*blocker);
  if (auto blocker = check_open_file_limit(plan, options.output)) plan.blockers.push_back(*blocker);
  for (const std::string& note : plan.notes) std::cerr << "xlaunch: " << note << '\n';

  if (options.is_dry_run) {
    for (const std::string& blocker : plan.blockers) {
      std::cerr << "xlaunch: this would not start here: " << blocker << '\n';
    }
    std::cout << (options.prints_json ? plan_as_json({plan}) : plan_as_text(plan));
    return 0;
  }
  if (!plan.blockers.empty()) throw UsageError(plan.blockers.front());
  if (options.python_script) require_script(*options.python_script);
  const Job job{.plan = plan,
                .executable = find_executable(plan.argv.front(), environment),
                .inherited = inherited,
                .output = options.output,
                .host = host_name(),
                .secret = secret};
  check_debugger(job, environment);
  std::optional<SavedTerminalModes> terminal;
  if (plan.debug_rank) terminal.emplace();
  return supervise(plan.settings, [&](EventLoop& loop) {
    return plan.has_other_nodes() ? run_multi_node(job, loop) : run_single_node(job, loop);
  });
}

}  // namespace xlaunch
