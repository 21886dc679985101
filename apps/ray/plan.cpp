#include "apps/ray/plan.h"

#include <algorithm>
#include <array>
#include <boost/algorithm/string/replace.hpp>
#include <iomanip>

#include "apps/common/config/config_file.h"
#include "apps/common/config/settings_toml.h"
#include "apps/common/plan/devices.h"
#include "apps/common/text/quoting.h"
#include "lib/base/error.h"
#include "lib/base/text.h"

namespace xlaunch {
namespace {

constexpr std::array<std::string_view, 9> kDecidedByRay = {
    "gpus",       "node-rank", "master-addr", "rdzv-endpoint", "rdzv-backend",
    "standalone", "hosts",     "hostfile",    "ssh-command"};

bool is_decided_by_ray(std::string_view flag) {
  return std::ranges::count(kDecidedByRay, flag) > 0;
}

/// Bytes that are not UTF-8 stay as they are, which no JSON library allows: arguments may hold any.
std::string json_string(std::string_view text) {
  const auto is_below_space = [](char c) { return static_cast<unsigned char>(c) < ' '; };
  return escape_bytes(boost::replace_all_copy(concat(std::quoted(text)), "\n", "\\n"),
                      is_below_space, "\\u%04x");
}

std::string member(std::string_view name, std::string_view json) {
  return concat(json_string(name), ": ", json);
}

/// What every node's launcher is given as its config file.
Settings node_settings(const Settings& settings, std::vector<std::string>& notes) {
  Settings kept =
      filter_settings(settings, [&](const SettingSpec& spec, const std::string& origin) {
        if (is_decided_by_ray(spec.flag)) {
          notes.push_back(concat(origin, ": ", spec.key, " is not used, as Ray decides it"));
          return false;
        }
        if (spec.key != "cluster.export") return true;
        notes.push_back(concat(origin, ": cluster.export is for ssh; on Ray, use [env]"));
        return false;
      });
  if (kept.worker_variables.erase("CUDA_VISIBLE_DEVICES") > 0) {
    notes.emplace_back("env.CUDA_VISIBLE_DEVICES is not used, as Ray decides it");
  }
  return kept;
}

/// "auto" unless the settings choose the same device on a machine with a GPU and on one without.
std::string device_of(const Settings& settings) {
  if (settings.text("hardware.device") == "tpu") {
    throw UsageError(
        "xlaunch ray places CPUs and GPUs; on a TPU, start `xlaunch run` on each host");
  }
  const std::string without = choose_devices(settings, {}, {}).kind;
  return without == choose_devices(settings, {.gpus = {Gpu{"0"}}}, {}).kind ? without : "auto";
}

}  // namespace

RayPlan make_ray_plan(const RayOptions& options, const Settings& settings,
                      const std::filesystem::path& launcher, const std::filesystem::path& folder) {
  for (const auto& [name, value] : options.line.flags) {
    if (is_decided_by_ray(name) || name.starts_with("tpu-")) {
      throw UsageError(concat(value.origin,
                              " cannot be used, as Ray chooses the hosts and the "
                              "devices; say how many with --nnodes and -n"));
    }
  }
  if (options.line.has("export")) {
    throw UsageError("--export is for ssh; give the variables under [env] in the config file");
  }
  if (const std::string least = settings.text("cluster.min_nodes");
      least != "all" && least != settings.text("cluster.nodes")) {
    throw UsageError(concat(settings.origin("cluster.min_nodes").value_or(""),
                            ": a job on Ray cannot grow or shrink; give --nnodes one number, and "
                            "--max-restarts to have a lost node replaced"));
  }
  RayPlan plan;
  const Settings kept = node_settings(settings, plan.notes);

  std::vector<std::string> arguments =
      run_flags_to_pass_on(options.line, {"config", "dry-run", "json"});
  arguments.emplace_back("--");
  arguments.insert(arguments.end(), options.line.program.begin(), options.line.program.end());
  std::ranges::transform(arguments, arguments.begin(), json_string);
  std::vector<std::string> variables;
  for (const auto& [name, value] : kept.worker_variables) {
    variables.push_back(member(name, json_string(value)));
  }
  std::vector<std::string> resources;
  resources.reserve(options.resources.size());
  for (const auto& [name, amount] : options.resources) resources.push_back(member(name, amount));
  const std::string port = kept.text("cluster.master_port");

  const std::vector<std::string> members = {
      member("launcher", json_string(launcher.string())),
      member("folder", json_string(folder.string())),
      member("arguments", concat('[', join(arguments, ", "), ']')),
      member("variables", concat('{', join(variables, ", "), '}')),
      member("address", options.address ? json_string(*options.address) : "null"),
      member("nodes", kept.text("cluster.nodes")),
      member("device", json_string(device_of(kept))),
      member("processes", json_string(kept.text("hardware.processes"))),
      member("cpus_per_process", options.cpus_per_process),
      member("resources", concat('{', join(resources, ", "), '}')),
      member("master_port", port == "auto" ? "null" : port),
      member("placement_timeout", options.placement_timeout),
      member("max_restarts", kept.text("recovery.max_restarts")),
      member("grace_period", kept.text("recovery.grace_period")),
      member("results",
             options.results ? json_string((folder / *options.results).string()) : "null"),
      member("config", json_string(settings_toml(kept, Defaults::kLeftOut)))};
  plan.json = concat("{\n  ", join(members, ",\n  "), "\n}\n");
  return plan;
}

}  // namespace xlaunch
