#include "apps/common/options/run_options.h"

#include <algorithm>
#include <utility>

#include "apps/common/config/config_file.h"
#include "apps/common/net/network.h"
#include "apps/common/process/program.h"
#include "lib/base/error.h"
#include "lib/base/signals.h"
#include "lib/base/text.h"
#include "lib/contract/scheduler_task.h"

namespace xlaunch {
namespace {

void read_settings(const CommandLine& line, const Environment& environment, RunOptions& options) {
  Settings& settings = options.settings;
  settings = merge_settings(line, environment);
  options.rendezvous = read_rendezvous_options(line, environment, settings);
  if (settings.worker_variables.contains(kSecretVariable)) {
    throw UsageError(concat("env.", kSecretVariable, " would reach the workers and not the ",
                            "launcher; remove it from the config file, and export it"));
  }
}

void choose_own_gpus(const FlagValue& flag, Settings& settings) {
  const std::vector<std::string> lists = split(flag.text, '@');
  const auto node = static_cast<std::size_t>(settings.integer("cluster.node_rank"));
  if (node >= lists.size()) flag.refuse(concat("it has no list for node ", node));
  settings.set("hardware.gpus", lists[node], flag.origin);
}

void check_signals(const FlagValue& flag) {
  std::vector<std::string> relayed;
  for (const int signal : {SIGTERM, SIGINT, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2})
    relayed.push_back(signal_name(signal));
  for (const std::string& name : split(flag.text, ',')) {
    if (std::ranges::count(relayed, name) == 0) flag.refuse("choose from " + join(relayed, ", "));
  }
}

/// These torchrun flags are accepted only with the values that match what xlaunch does.
void check_fixed_behaviour(const CommandLine& line) {
  if (const auto flag = line.find("start-method"); flag && flag->text != "spawn") {
    flag->refuse("each process is a fresh program, so use spawn");
  }
  if (const auto flag = line.find("event-log-handler"); flag && flag->text != "null") {
    flag->refuse("no event log is kept, so remove it");
  }
  if (const auto flag = line.find("monitor-interval")) {
    if (parse_number(flag->text).value_or(-1) < 0) flag->refuse("it takes a number of seconds");
  }
  if (const auto flag = line.find("signals-to-handle")) check_signals(*flag);
}

int read_rank(const FlagValue& flag) {
  const std::int64_t rank = parse_integer(flag.text).value_or(-1);
  if (rank < 0 || !std::in_range<int>(rank)) flag.refuse("it takes one rank, numbered from 0");
  return static_cast<int>(rank);
}

void read_program(const CommandLine& line, const Environment& environment, RunOptions& options) {
  if (line.program.empty() || line.program.front().empty()) {
    throw UsageError("name the program to run, as in `xlaunch run -n 2 ./train --epochs 3`");
  }
  const bool is_module = line.has("module");
  if (is_module && (line.has("no-python") || line.has("run-path"))) {
    throw UsageError("--module cannot go with --no-python or --run-path; keep one of them");
  }
  if (runs_python(line) && !is_module) options.python_script = line.program.front();
  if (runs_python(line)) options.argv = {python_interpreter(environment), "-u"};
  if (is_module) options.argv.emplace_back("-m");
  if (line.has("pass-local-rank")) options.local_rank_index = std::ssize(options.argv) + 1;
  options.argv.insert(options.argv.end(), line.program.begin(), line.program.end());
}

}  // namespace

RunOptions read_run_options(const CommandLine& line, const Environment& environment) {
  RunOptions options{.is_dry_run = line.has("dry-run"), .prints_json = line.has("json")};
  read_settings(line, environment, options);
  options.output = read_output_options(line, environment);
  if (options.prints_json && !options.is_dry_run) throw UsageError("--json needs --dry-run");
  options.run_id = apply_allocation(environment, options.settings);
  if (const auto flag = line.find("gpus-of-nodes")) choose_own_gpus(*flag, options.settings);
  check_fixed_behaviour(line);
  if (const auto flag = line.find("role")) options.role = flag->text;
  if (const auto flag = line.find("rdzv-id")) options.run_id = flag->text;
  if (const auto flag = line.find("debug-rank")) options.debug_rank = read_rank(*flag);
  read_program(line, with_env_table(environment, options.settings), options);
  return options;
}

Settings merge_settings(const CommandLine& line, const Environment& environment) {
  std::optional<std::filesystem::path> file;
  if (const auto flag = line.find("config")) file = flag->text;
  Settings settings =
      line.config ? apply_variables(*line.config, environment) : load_settings(file, environment);
  for (const SettingSpec& spec : settings_table()) {
    const auto flag = line.find(spec.flag);
    if (flag) settings.set_as_typed(spec.key, flag->text, flag->origin);
  }
  return settings;
}

bool runs_python(const CommandLine& line) {
  const bool has_suffix = !line.program.empty() && to_lower(line.program.front()).ends_with(".py");
  return line.has("module") || line.has("run-path") || (has_suffix && !line.has("no-python"));
}

Environment with_env_table(const Environment& inherited, const Settings& settings) {
  Environment environment = settings.worker_variables;
  environment.insert(inherited.begin(), inherited.end());
  return environment;
}

}  // namespace xlaunch
