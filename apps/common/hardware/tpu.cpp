#include "apps/common/hardware/tpu.h"

#include <algorithm>
#include <bit>
#include <optional>

#include "lib/base/error.h"
#include "lib/base/text.h"

namespace xlaunch {
namespace {

using Bounds = std::array<int, 3>;

constexpr int kFirstPort = 8476;
constexpr int kMostChips = 65536;

struct Generation {
  std::string_view name;
  int units_per_chip;  // the number in a type counts cores in some generations, chips in others
  int dimensions;
  int fewest_chips;
  int most_chips_on_one_host;
  int processes_per_chip = 1;
};

constexpr std::array<Generation, 9> kGenerations = {{
    {"v2", 2, 2, 4, 4},
    {"v3", 2, 2, 4, 4},
    {"v4", 2, 3, 4, 4},
    {"v5p", 2, 3, 4, 4},
    {"v5litepod", 1, 2, 1, 8},
    {"v5e", 1, 2, 1, 8},
    {"v6e", 1, 2, 1, 8},
    {"tpu7x", 2, 3, 1, 4, 2},
    {"v7x", 2, 3, 1, 4, 2},
}};

/// A value, and how a message names it.
struct Given {
  std::string text;
  std::string described;
};

std::optional<Given> given(const Settings& settings, std::string_view key,
                           const Environment& environment, std::string_view variable) {
  const auto origin = settings.origin(key);
  const std::string text = settings.text(key);
  if (origin && !trim(text).empty() && text != "auto") {
    return Given{text, concat(*origin, ": ", key, " is ", quote(text))};
  }
  if (const auto value = lookup(environment, variable)) {
    return Given{*value, concat(variable, " is ", quote(*value))};
  }
  return std::nullopt;
}

std::int64_t volume(const Bounds& bounds) {
  return std::int64_t{bounds[0]} * bounds[1] * bounds[2];
}

std::optional<Bounds> parse_bounds(const std::optional<Given>& source) {
  if (!source) return std::nullopt;
  std::string text = to_lower(source->text);
  std::ranges::replace(text, 'x', ',');
  const auto sides = split(text, ',');
  Bounds bounds{};
  if (sides.size() == bounds.size()) {
    std::ranges::transform(sides, bounds.begin(), [](const std::string& side) {
      const std::int64_t length = parse_integer(side).value_or(0);
      return length > 0 && length <= kMostChips ? static_cast<int>(length) : 0;
    });
  }
  if (volume(bounds) == 0 || volume(bounds) > kMostChips) {
    throw UsageError(concat(source->described, ", but must be three whole numbers such as 2,2,1, ",
                            "whose product is from 1 to ", kMostChips));
  }
  return bounds;
}

/// Slices are as near to a square or a cube as a power of two allows, longest side last.
std::optional<Bounds> usual_shape(int chips, int dimensions) {
  if (!std::has_single_bit(static_cast<unsigned>(chips))) return std::nullopt;
  if (chips <= 4) dimensions = 2;
  Bounds bounds = {1, 1, 1};
  for (int doubling = 0; volume(bounds) < chips; ++doubling) {
    bounds.at(dimensions - 1 - doubling % dimensions) *= 2;
  }
  return bounds;
}

/// What a type's name, or a count of chips, says about the slice.
struct Expected {
  int chips = 0;
  std::optional<Bounds> process_bounds;
  std::optional<Bounds> chips_per_host;
};

const Generation* generation_of(std::string_view type) {
  const auto* found =
      std::ranges::find(kGenerations, type.substr(0, type.find('-')), &Generation::name);
  return found == kGenerations.end() ? nullptr : found;
}

Expected expected_of_type(std::string_view type) {
  const auto parts = split(type, '-');
  if (parts.size() != 2) return {};
  const Generation* generation = generation_of(type);
  const std::int64_t units = parse_integer(parts[1]).value_or(0);
  if (generation == nullptr || units > kMostChips) return {};
  const int chips = static_cast<int>(units) / generation->units_per_chip;
  if (units % generation->units_per_chip != 0 || chips < generation->fewest_chips) return {};
  return {chips, usual_shape(chips, generation->dimensions),
          usual_shape(chips <= generation->most_chips_on_one_host ? chips : 4, 2)};
}

Expected expected_of_one_host(int chips) {
  if (chips < 1) return {};
  return {0, usual_shape(chips, 2), usual_shape(chips, 2)};
}

[[noreturn]] void refuse_unknown_shape(const std::optional<Given>& type) {
  constexpr std::string_view kBounds = "tpu.host_bounds and tpu.chips_per_host_bounds";
  if (!type) {
    throw UsageError(concat("the TPU's shape is not known; set tpu.type (--tpu-type) to a type ",
                            "such as v4-8, or set ", kBounds));
  }
  throw UsageError(concat(type->described, ", whose shape is not known; types are written like ",
                          "v2-8, v3-32, v4-32, v5p-8, v5litepod-16, v6e-8 and tpu7x-8, ",
                          "and any other needs ", kBounds));
}

std::vector<std::string> host_names(const TpuTopology& topology, const Settings& settings,
                                    const Environment& environment) {
  const auto listed = given(settings, "tpu.hosts", environment, "TPU_WORKER_HOSTNAMES");
  if (!listed && topology.hosts > 1) {
    throw UsageError(concat("the TPU slice has ", topology.hosts, " hosts; name them in worker ",
                            "order in TPU_WORKER_HOSTNAMES or tpu.hosts (--tpu-hosts)"));
  }
  if (!listed) return {"localhost"};
  auto names = split(listed->text, ',');
  std::erase(names, "");
  if (std::ssize(names) != topology.hosts) {
    throw UsageError(concat(listed->described, ", which names ", names.size(),
                            " host(s), but the TPU slice has ", topology.hosts,
                            "; check it against tpu.type"));
  }
  if (topology.hosts == 1) return {"localhost"};
  return names;
}

int worker_id(const TpuTopology& topology, const Settings& settings,
              const Environment& environment) {
  const auto source = given(settings, "cluster.node_rank", environment, "TPU_WORKER_ID");
  if (!source && topology.hosts > 1) {
    throw UsageError(concat("the TPU slice has ", topology.hosts, " hosts; say which one this is ",
                            "in TPU_WORKER_ID or with --node-rank"));
  }
  if (!source) return 0;
  const std::int64_t id = parse_integer(trim(source->text)).value_or(-1);
  if (id < 0 || id >= topology.hosts) {
    throw UsageError(concat(source->described,
                            ", but the TPU slice's hosts are numbered from 0 to ",
                            topology.hosts - 1));
  }
  return static_cast<int>(id);
}

}  // namespace

TpuTopology tpu_topology(const Settings& settings, const Environment& environment,
                         int detected_chips, int detected_processes_per_chip) {
  const auto type = given(settings, "tpu.type", environment, "TPU_ACCELERATOR_TYPE");
  TpuTopology topology{.type = type ? to_lower(trim(type->text)) : ""};
  const Expected expected =
      type ? expected_of_type(topology.type) : expected_of_one_host(detected_chips);

  const auto hosts =
      parse_bounds(given(settings, "tpu.host_bounds", environment, "TPU_HOST_BOUNDS"));
  auto chips = parse_bounds(
      given(settings, "tpu.chips_per_host_bounds", environment, "TPU_CHIPS_PER_HOST_BOUNDS"));
  if (!chips) chips = expected.chips_per_host;
  if (!chips || (!hosts && !expected.process_bounds)) refuse_unknown_shape(type);

  Bounds host_bounds = hosts.value_or(Bounds{});
  for (std::size_t axis = 0; !hosts && axis < host_bounds.size(); ++axis) {
    host_bounds.at(axis) = std::max(1, expected.process_bounds->at(axis) / chips->at(axis));
  }
  const std::int64_t total = volume(host_bounds) * volume(*chips);
  if (total > kMostChips || (expected.chips != 0 && total != expected.chips)) {
    throw UsageError(concat("TPU host bounds ", join(host_bounds, ","),
                            " times chips-per-host bounds ", join(*chips, ","), " make ", total,
                            " chips, but ",
                            expected.chips != 0 ? concat(topology.type, " has ", expected.chips)
                                                : concat("the most is ", kMostChips),
                            "; correct tpu.host_bounds or tpu.chips_per_host_bounds"));
  }
  std::ranges::transform(host_bounds, *chips, topology.process_bounds.begin(), std::multiplies{});
  topology.hosts = static_cast<int>(volume(host_bounds));
  topology.chips_per_host = static_cast<int>(volume(*chips));
  const Generation* generation = generation_of(topology.type);
  topology.processes_per_chip =
      generation == nullptr ? detected_processes_per_chip : generation->processes_per_chip;
  return topology;
}

TpuSlice tpu_slice(const Settings& settings, const Environment& environment, int detected_chips,
                   int detected_processes_per_chip) {
  const TpuTopology topology =
      tpu_topology(settings, environment, detected_chips, detected_processes_per_chip);
  const auto nodes_origin = settings.origin("cluster.nodes");
  if (nodes_origin && settings.integer("cluster.nodes") != topology.hosts) {
    throw UsageError(concat(*nodes_origin, ": cluster.nodes is ", settings.text("cluster.nodes"),
                            ", but the TPU slice has ", topology.hosts,
                            " host(s); leave it out, or correct tpu.type"));
  }
  return {topology, host_names(topology, settings, environment),
          worker_id(topology, settings, environment)};
}

Environment tpu_worker_env(const TpuSlice& slice, int local_rank) {
  const TpuTopology& topology = slice.topology;
  const int processes = topology.processes_per_host();
  std::vector<std::string> endpoints;
  for (const std::string& host : slice.host_names) {
    for (int process = 0; process < processes; ++process) {
      endpoints.push_back(host + ':' + std::to_string(kFirstPort + process));
    }
  }
  const std::string addresses = join(endpoints, ",");
  // A chip's devices are a fourth axis, and libtpu's variables then call each device a chip.
  const bool has_four_axes = topology.processes_per_chip > 1;
  std::string bounds = join(topology.process_bounds, ",");
  if (has_four_axes) bounds += concat(',', topology.processes_per_chip);
  const std::string one_device = has_four_axes ? "1,1,1,1" : "1,1,1";
  using std::to_string;
  Environment variables = {
      {"PJRT_DEVICE", "TPU"},
      {"PJRT_LOCAL_PROCESS_RANK", to_string(local_rank)},
      {"PJRT_LOCAL_PROCESS_COUNT", to_string(processes)},
      {"ALLOW_MULTIPLE_LIBTPU_LOAD", "1"},
      {"CLOUD_TPU_TASK_ID", to_string(slice.worker_id * processes + local_rank)},
      {"TPU_CHIPS_PER_PROCESS_BOUNDS", one_device},
      {"TPU_PROCESS_BOUNDS", bounds},
      {"TPU_PROCESS_ADDRESSES", addresses},
      {"TPU_PROCESS_PORT", to_string(kFirstPort + local_rank)},
      {"TPU_VISIBLE_CHIPS", to_string(local_rank)},
      {"TORCH_TPU_TOPOLOGY", bounds},
      {"TORCH_TPU_SLICEBUILDER_ADDRESSES", addresses},
  };
  if (has_four_axes) {
    // As torch_tpu does, so that no inherited value with three axes is left under the older names.
    variables["TPU_HOST_BOUNDS"] = bounds;
    variables["TPU_CHIPS_PER_HOST_BOUNDS"] = one_device;
    variables["TPU_VISIBLE_DEVICES"] = to_string(local_rank);
  }
  return variables;
}

}  // namespace xlaunch
