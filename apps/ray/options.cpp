#include "apps/ray/options.h"

#include "lib/base/error.h"
#include "lib/base/text.h"
#include "lib/contract/settings.h"

namespace xlaunch {
namespace {

Syntax ray_syntax() {
  Syntax syntax{.command = "ray"};
  for (const char* name :
       {"address", "cpus-per-process", "placement-timeout", "resources", "results"}) {
    syntax.flags.push_back({.name = name, .value_name = "VALUE"});
  }
  return syntax;
}

std::string number(const FlagValue& flag, const SettingSpec& spec) {
  const auto value = spec.canonical(flag.text);
  if (!value) flag.refuse("it takes " + spec.valid_values());
  return *value;
}

void add_resource(const std::string& text, RayOptions& options) {
  const FlagValue item{text, "--resources"};
  const std::size_t equals = text.rfind('=');
  const std::string name = text.substr(0, equals);
  if (equals == std::string::npos || name.empty()) item.refuse("write NAME=AMOUNT");
  if (name == "CPU" || name == "GPU" || name == "memory" || name == "object_store_memory" ||
      name == "bundle") {
    throw UsageError(concat("--resources takes custom resources, and ", name,
                            " is Ray's own; -n and --cpus-per-process size a node's share"));
  }
  const std::string amount = number({text.substr(equals + 1), "--resources " + name},
                                    {.type = SettingType::kNumber, .min = 0.0001, .max = 1e9});
  if (parse_number(amount) > 1 && !parse_integer(amount)) item.refuse("above 1 it must be whole");
  options.resources[name] = amount;
}

}  // namespace

RayOptions read_ray_options(const std::vector<std::string>& words, const Environment& environment) {
  const Syntax syntax = ray_syntax();
  RayOptions options{.line = parse_command_line(words, environment, syntax)};
  const CommandLine& line = options.line;
  for (const RunFlag& own : syntax.flags) {
    if (const auto flag = line.find(own.name); flag && trim(flag->text).empty()) {
      throw UsageError(concat(flag->origin, " needs a value; see `xlaunch ray --help`"));
    }
  }
  if (const auto flag = line.find("address")) options.address = flag->text;
  if (const auto flag = line.find("results")) options.results = flag->text;
  if (const auto flag = line.find("resources")) {
    for (const std::string& item : split(flag->text, ',')) add_resource(item, options);
  }
  if (const auto flag = line.find("cpus-per-process")) {
    options.cpus_per_process =
        number(*flag, {.type = SettingType::kInteger, .min = 1, .max = 4096});
  }
  if (const auto flag = line.find("placement-timeout")) {
    options.placement_timeout = number(*flag, {.type = SettingType::kNumber, .min = 0, .max = 1e9});
  }
  return options;
}

std::string ray_help() {
  return R"(Runs PROGRAM on an existing Ray cluster, with one `xlaunch run` on each node.

Usage: xlaunch ray [OPTIONS] PROGRAM [ARGUMENTS...]

  --address HOST:PORT          The cluster; by default RAY_ADDRESS, else the one on this machine
  --nnodes N                   Ray nodes to use [1]
  -n, --nproc-per-node N       Processes on each; by default one for each GPU, or one on the CPU
  --cpus-per-process N         Ray CPUs, and threads, for each process [1]
  --resources NAME=AMOUNT,...  Custom resources to take on each node
  --placement-timeout SECONDS  How long to wait for Ray to give the nodes [600]
  --results DIR                Where the program writes metrics.jsonl and its checkpoints; the
                               latest of both are reported at the end
  --dry-run                    Print the job as JSON, and start nothing

The config file and the other options of `xlaunch run` apply too, but for those that choose hosts
and GPUs. Every node needs xlaunch, PROGRAM and this folder at the same paths as here.
The Python that has Ray is PYTHON_EXEC, else python3.
)";
}

}  // namespace xlaunch
