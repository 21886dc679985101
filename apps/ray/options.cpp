#include "apps/ray/options.h"

#include <algorithm>
#include <array>

#include "lib/error.h"
#include "lib/settings.h"
#include "lib/text.h"

namespace xlaunch {
namespace {

constexpr std::array<std::string_view, 5> kOwnFlags = {
    "--address", "--cpus-per-process", "--placement-timeout", "--resource", "--results"};

std::string number(std::string_view flag, std::string_view text, const SettingSpec& spec) {
  const auto value = spec.canonical(text);
  if (!value) {
    throw UsageError(concat(flag, " cannot be ", quote(text), "; it takes ", spec.valid_values()));
  }
  return *value;
}

void add_resource(const std::string& text, RayOptions& options) {
  const std::size_t equals = text.rfind('=');
  const std::string name = text.substr(0, equals);
  if (equals == std::string::npos || name.empty()) {
    throw UsageError(concat("--resource cannot be ", quote(text), "; write NAME=AMOUNT"));
  }
  if (name == "CPU" || name == "GPU" || name == "memory" || name == "object_store_memory" ||
      name == "bundle") {
    throw UsageError(concat("--resource takes custom resources, and ", name,
                            " is Ray's own; -n and --cpus-per-process size a node's share"));
  }
  const std::string amount = number("--resource " + name, text.substr(equals + 1),
                                    {.type = SettingType::kNumber, .min = 0.0001, .max = 1e9});
  if (parse_number(amount) > 1 && !parse_integer(amount)) {
    throw UsageError(concat("--resource cannot be ", quote(text), "; above 1 it must be whole"));
  }
  options.resources[name] = amount;
}

void apply(const std::string& flag, const std::string& text, RayOptions& options) {
  if (flag == "--address") options.address = text;
  if (flag == "--results") options.results = text;
  if (flag == "--resource") add_resource(text, options);
  if (flag == "--cpus-per-process") {
    options.cpus_per_process =
        number(flag, text, {.type = SettingType::kInteger, .min = 1, .max = 4096});
  }
  if (flag == "--placement-timeout") {
    options.placement_timeout =
        number(flag, text, {.type = SettingType::kNumber, .min = 0, .max = 1e9});
  }
}

}  // namespace

RayOptions read_ray_options(std::vector<std::string> words, const Environment& environment) {
  RayOptions options;
  for (auto word = words.begin(); word != words.end() && *word != "--";) {
    const std::size_t equals = word->find('=');
    std::string flag = word->substr(0, equals);
    std::ranges::replace(flag, '_', '-');
    if (std::ranges::count(kOwnFlags, flag) == 0) {
      ++word;
      continue;
    }
    // Only the parser of `xlaunch run` knows where the program's own words begin.
    if (!parse_command_line({words.begin(), word}, {}).program.empty()) break;
    std::string value = equals == std::string::npos ? "" : word->substr(equals + 1);
    word = words.erase(word);
    if (equals == std::string::npos && word != words.end() && !word->starts_with("--")) {
      value = *word;
      word = words.erase(word);
    }
    if (value.empty()) throw UsageError(concat(flag, " needs a value; see `xlaunch ray --help`"));
    apply(flag, value, options);
  }
  options.line = parse_command_line(words, environment);
  return options;
}

std::string ray_help() {
  return R"(Runs PROGRAM on an existing Ray cluster, with one `xlaunch run` on each node.

Usage: xlaunch ray [OPTIONS] PROGRAM [ARGUMENTS...]

  --address HOST:PORT          The cluster; by default RAY_ADDRESS, else the one on this machine
  --nnodes N                   Ray nodes to use [1]
  -n, --nproc-per-node N       Processes on each; by default one for each GPU, or one on the CPU
  --cpus-per-process N         Ray CPUs, and threads, for each process [1]
  --resource NAME=AMOUNT       A custom resource to take on each node; may be repeated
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
