#include "apps/common/plan/ssh_plan.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "apps/common/config/config_file.h"
#include "apps/common/process/program.h"
#include "apps/common/text/quoting.h"
#include "lib/base/error.h"
#include "lib/base/host.h"
#include "lib/base/text.h"
#include "lib/contract/scheduler_task.h"

namespace xlaunch {
namespace {

using Words = std::vector<std::string>;

constexpr int kKeepAlives = 3;

// What a non-interactive login lacks, and what must match on all nodes.
constexpr std::array<std::string_view, 8> kAlwaysExported = {
    "PATH",    "LD_LIBRARY_PATH", "OMP_NUM_THREADS", "PYTHON*",
    "TORCH_*", "NCCL_*",          "GLOO_*",          "TORCHELASTIC_LOG_*"};

// Used by this launcher, and not passed on.
constexpr std::array<std::string_view, 8> kConsumedSettings = {
    "cluster.hosts", "cluster.hostfile",  "cluster.ssh_command", "cluster.export",
    "cluster.nodes", "cluster.min_nodes", "cluster.node_rank",   "cluster.master_addr"};

/// Returns whether any matched.
bool copy_matches(std::string_view pattern, const Environment& from, Environment& to) {
  bool has_match = false;
  for (const auto& [name, value] : from) {
    if (pattern.ends_with('*') ? name.starts_with(pattern.substr(0, pattern.size() - 1))
                               : name == pattern) {
      to[name] = value;
      has_match = true;
    }
  }
  return has_match;
}

Environment chosen_variables(const Settings& settings, const Environment& inherited) {
  Environment chosen;
  for (const std::string_view pattern : kAlwaysExported) copy_matches(pattern, inherited, chosen);
  if (settings.text("cluster.export") != "none") {
    for (const std::string& pattern : settings.list("cluster.export")) {
      if (copy_matches(pattern, inherited, chosen) || pattern.ends_with('*')) continue;
      throw UsageError(concat(settings.origin("cluster.export").value_or(""), ": no variable ",
                              quote(pattern),
                              " is set here; set it, or give it a value under "
                              "[env] in the config file"));
    }
  }
  drop_launcher_variables(chosen);
  return with_env_table(chosen, settings);
}

/// A flag stays a flag, as it can require a device where a config file only describes one.
void pass_settings(const Settings& settings, Words& flags, Environment& variables) {
  for (const SettingSpec& spec : settings_table()) {
    const auto origin = settings.origin(spec.key);
    if (!origin || std::ranges::count(kConsumedSettings, spec.key) > 0) continue;
    if (origin->starts_with("--")) {
      flags.push_back(concat("--", spec.flag, '=', settings.text(spec.key)));
    } else {
      variables[spec.variable()] = settings.text(spec.key);
    }
  }
}

/// A config file's setting does not apply to hosts that a flag names.
bool applies_to_hosts(const Settings& settings, const char* key) {
  return precedence_of(settings, key) >= std::max(precedence_of(settings, "cluster.hosts"),
                                                  precedence_of(settings, "cluster.hostfile"));
}

int count_needed_nodes(const Settings& settings, int hosts) {
  if (applies_to_hosts(settings, "cluster.nodes") && settings.integer("cluster.nodes") != hosts) {
    throw UsageError(concat(settings.origin("cluster.nodes").value_or(""), ": the job has ",
                            settings.text("cluster.nodes"), " node(s), but ", hosts,
                            " host(s) are named; make the two agree"));
  }
  if (settings.text("cluster.min_nodes") == "all") return hosts;
  return static_cast<int>(settings.integer("cluster.min_nodes"));
}

std::string choose_master(const Settings& settings, const std::vector<SshHost>& hosts) {
  if (std::string given = settings.text("cluster.master_addr");
      !given.empty() && applies_to_hosts(settings, "cluster.master_addr"))
    return given;
  const auto is_local = [](const SshHost& host) { return is_loopback(host.name()); };
  if (is_local(hosts.front()) && !std::ranges::all_of(hosts, is_local)) {
    throw UsageError(concat("the other hosts cannot reach the first as ", hosts.front().name(),
                            "; name it as they know it, or give that name in --master-addr"));
  }
  return hosts.size() == 1 ? "" : hosts.front().name();
}

// ssh keeps the first value of an option, so the user's come before ours.
Words ssh_command(const Settings& settings, const SshHost& host) {
  Words command = split(settings.text("cluster.ssh_command"), ' ');
  std::erase(command, "");
  if (command.empty())
    throw UsageError("cluster.ssh_command is empty; name a program, such as ssh");
  const double timeout = settings.number("cluster.node_timeout");
  const auto whole = [](double seconds) { return std::lround(std::ceil(seconds)); };
  command.emplace_back("-T");
  for (const std::string& option :
       {std::string("BatchMode=yes"), concat("ConnectTimeout=", whole(timeout)),
        concat("ServerAliveInterval=", whole(timeout / kKeepAlives)),
        concat("ServerAliveCountMax=", kKeepAlives)}) {
    command.insert(command.end(), {"-o", option});
  }
  // All else goes through standard input, where no shell and no process list sees it.
  command.insert(command.end(),
                 {host.destination, concat("exec ", shell_word(own_executable().string()), " run ",
                                           kRemoteNodeFlag)});
  return command;
}

void refuse_unused_ssh_flags(const CommandLine& line) {
  for (const char* name : {"export", "ssh-command"}) {
    if (line.has(name)) throw UsageError(concat("--", name, " needs --hosts or --hostfile"));
  }
}

}  // namespace

std::optional<SshPlan> make_ssh_plan(const CommandLine& line, const RunOptions& options,
                                     const Environment& inherited) {
  Settings settings = options.settings;
  // A launcher that meets others through etcd is itself one of the nodes.
  if (!options.rendezvous.etcd) apply_allocated_hosts(inherited, settings);
  const std::vector<SshHost> hosts = read_hosts(settings);
  if (hosts.empty()) {
    refuse_unused_ssh_flags(line);
    return std::nullopt;
  }
  if (options.rendezvous.etcd) {
    throw UsageError(
        "a job through ssh cannot use etcd; start a launcher on each of the allocation's nodes, "
        "with --nnodes and --rdzv-endpoint");
  }
  if (options.rendezvous.is_host)
    throw UsageError("the first host coordinates, so leave out is_host");
  const int count = static_cast<int>(hosts.size());
  SshPlan plan{.settings = settings,
               .min_nodes = count_needed_nodes(settings, count),
               .folder = working_folder(),
               .variables = chosen_variables(settings, inherited)};
  Words shared = {"--config=/dev/null", "--report-once",
                  concat("--nnodes=", plan.min_nodes, ':', count),
                  "--master-addr=" + choose_master(settings, hosts)};
  pass_settings(settings, shared, plan.variables);
  // These are used here, or have become settings; the host list replaces --rdzv-backend.
  const Words flags =
      run_flags_to_pass_on(line, {"config", "dry-run", "json", "standalone", "rdzv-endpoint",
                                  "rdzv-conf", "rdzv-backend", "shutdown-timeout"});
  shared.insert(shared.end(), flags.begin(), flags.end());
  const std::string device = settings.text("hardware.device");
  const bool is_tpu = device == "tpu" || (device == "auto" && !settings.text("tpu.type").empty());
  if (is_tpu && !settings.origin("tpu.hosts")) {
    Words names;
    std::ranges::transform(hosts, std::back_inserter(names), &SshHost::name);
    plan.variables["XLAUNCH_TPU_HOSTS"] = join(names, ",");
  }
  for (const SshHost& host : hosts) {
    Words arguments = shared;
    arguments.push_back(concat("--node-rank=", plan.nodes.size()));
    if (host.slots && !line.has("nproc-per-node")) {
      arguments.push_back(concat("--nproc-per-node=", *host.slots));
    }
    arguments.emplace_back("--");
    arguments.insert(arguments.end(), line.program.begin(), line.program.end());
    plan.nodes.push_back({host, ssh_command(settings, host), std::move(arguments)});
  }
  return plan;
}

std::vector<LaunchPlan> plan_remote_nodes(const SshPlan& ssh, const Hardware& hardware) {
  std::vector<LaunchPlan> plans;
  NodeAssignment assignment{.nodes = static_cast<int>(ssh.nodes.size()), .world_size = 0};
  for (const SshPlan::Node& node : ssh.nodes) {
    RunOptions options =
        read_run_options(parse_command_line(node.arguments, ssh.variables), ssh.variables);
    options.settings.worker_variables = ssh.settings.worker_variables;
    plans.push_back(make_plan(options, hardware, ssh.variables));
    assignment.world_size += static_cast<int>(plans.back().workers.size());
  }
  for (LaunchPlan& plan : plans) {
    plan.assign(assignment);
    ++assignment.node_rank;
    assignment.first_rank += static_cast<int>(plan.workers.size());
  }
  return plans;
}

std::string describe_session(const SshPlan& ssh, std::size_t node) {
  Words names;
  for (const auto& entry : ssh.variables) names.push_back(entry.first);
  std::string text;
  for (const std::string& line :
       split(concat(shell_words(ssh.nodes.at(node).command), "\nIn ", shell_word(ssh.folder),
                    ", with ", join(names, ", "), '.'),
             '\n')) {
    text += concat("# ", line, '\n');
  }
  return text;
}

}  // namespace xlaunch
