#include "lib/contract/allocation.h"

#include <algorithm>
#include <cctype>
#include <fstream>
#include <iterator>

#include "lib/base/error.h"
#include "lib/base/host.h"
#include "lib/base/text.h"

namespace xlaunch {
namespace {

constexpr std::int64_t kMostSlotsOfHost = 65535;

/// A host and its slots, in the order written.
using SlotRuns = std::vector<std::pair<std::string, std::int64_t>>;

std::string checked_host(std::string_view name, std::string_view location) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '.' || c == '-' || c == '_';
  };
  if (name.starts_with('-') || !std::ranges::all_of(name, is_plain)) {
    throw UsageError(concat(location, ": ", quote(name), " is not a host's name; leave the ",
                            "scheduler's list as it is, and give your own in --hostfile"));
  }
  return to_lower(name);
}

std::optional<SlotRuns> read_node_file(const std::string& path) {
  std::ifstream file(path);
  if (!file) return std::nullopt;
  SlotRuns runs;
  int number = 0;
  for (std::string line; std::getline(file, line);) {
    ++number;
    const std::string_view name = trim(std::string_view(line).substr(0, line.find('#')));
    if (!name.empty()) runs.emplace_back(checked_host(name, concat(path, ':', number)), 1);
  }
  return runs;
}

SlotRuns read_host_words(const std::string& text, std::string_view origin, bool has_counts) {
  std::istringstream words(text);
  SlotRuns runs;
  for (std::string name; words >> name;) {
    std::string count;
    if (has_counts) words >> count;
    const std::int64_t slots = has_counts ? parse_integer(count).value_or(0) : 1;
    if (slots < 1 || slots > kMostSlotsOfHost) {
      throw UsageError(
          concat(origin, " is ", quote(text), ", which is not a list like \"a 4 b 4\""));
    }
    runs.emplace_back(checked_host(name, origin), slots);
  }
  return runs;
}

/// With IBM's CSM, LSF runs the script on a launch node, which it lists first, with one slot.
bool starts_with_launch_node(const SlotRuns& runs, const Environment& environment) {
  if (runs.size() < 2 || runs[0].second != 1 || runs[0].first == runs[1].first) return false;
  const auto is_named_so = [](const std::string& host) {
    return host.starts_with("batch") || host.starts_with("login") || host.starts_with("launch");
  };
  return lookup(environment, "CSM_ALLOCATION_ID") || lookup(environment, "JSM_NAMESPACE_RANK") ||
         (is_named_so(runs[0].first) && !is_named_so(runs[1].first));
}

Allocation allocation_of(const SlotRuns& runs, std::string_view origin) {
  if (runs.empty()) throw UsageError(concat(origin, " names no host; unset it, or use --hosts"));
  Allocation allocation{.origin = std::string(origin)};
  std::map<std::string, int> indices;
  for (const auto& [host, slots] : runs) {
    const auto [entry, is_new] = indices.emplace(host, static_cast<int>(indices.size()));
    if (is_new) allocation.hosts.push_back(host);
    allocation.slots.insert(allocation.slots.end(), slots, entry->second);
  }
  return allocation;
}

}  // namespace

std::optional<Allocation> find_allocation(const Environment& environment) {
  for (const std::string_view origin :
       {"PBS_NODEFILE", "LSB_MCPU_HOSTS", "LSB_DJOB_HOSTFILE", "LSB_HOSTS"}) {
    const auto text = lookup(environment, origin);
    if (!text) continue;
    auto runs = origin.ends_with("FILE")
                    ? read_node_file(*text)
                    : read_host_words(*text, origin, origin == "LSB_MCPU_HOSTS");
    if (!runs) continue;
    if (origin.starts_with("LSB_") && starts_with_launch_node(*runs, environment)) {
      runs->erase(runs->begin());
    }
    return allocation_of(*runs, origin);
  }
  return std::nullopt;
}

std::string allocation_id(const Environment& environment) {
  if (const auto job = lookup(environment, "LSB_JOBID")) {
    return concat("lsf-", *job, '.', lookup(environment, "LSB_JOBINDEX").value_or("0"));
  }
  return "pbs-" + lookup(environment, "PBS_JOBID").value_or("job");
}

std::optional<int> index_of_this_host(const std::vector<std::string>& hosts) {
  const auto without_domain = [](const std::string& name) {
    return to_lower(name.substr(0, name.find('.')));
  };
  auto found = std::ranges::find(hosts, to_lower(host_name()));
  if (found == hosts.end()) {
    found = std::ranges::find(hosts, without_domain(host_name()), without_domain);
  }
  if (found == hosts.end()) return std::nullopt;
  return static_cast<int>(found - hosts.begin());
}

}  // namespace xlaunch
