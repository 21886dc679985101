#include "apps/common/options/host_choice.h"

#include <algorithm>
#include <filesystem>
#include <set>

#include "apps/common/hardware/hardware.h"
#include "apps/common/options/host_list.h"
#include "lib/base/error.h"
#include "lib/base/text.h"

namespace xlaunch {
namespace {

struct HostSlots {
  std::string destination;
  std::set<int> slots;  // empty if their number is not known

  [[nodiscard]] std::string name() const { return SshHost{destination}.name(); }
  /// Whether they are the first so many, for which a count of processes is enough.
  [[nodiscard]] bool has_first_slots() const {
    return slots.empty() || *slots.rbegin() + 1 == std::ssize(slots);
  }
};

std::set<int> first_slots(int count) {
  std::set<int> slots;
  for (int slot = 0; slot < count; ++slot) slots.insert(slot);
  return slots;
}

std::vector<HostSlots> read_pool(const HostChoice& choice, const Environment& environment) {
  if (!choice.hostfile) {
    // --include says all that is needed, so a dry run works on any machine.
    if (!choice.filter_excludes) return {{"localhost"}};
    Environment unrestricted = environment;
    unrestricted.erase("CUDA_VISIBLE_DEVICES");
    return {{"localhost", first_slots(static_cast<int>(detect_gpus(unrestricted).gpus.size()))}};
  }
  Settings settings;
  settings.set("cluster.hostfile", choice.hostfile->text, choice.hostfile->origin);
  std::vector<HostSlots> pool;
  for (const SshHost& host : read_hosts(settings))
    pool.push_back({host.destination, first_slots(host.slots.value_or(0))});
  return pool;
}

/// The slots that the filter names on each host; none stands for all.
std::map<std::string, std::set<int>> parse_filter(const FlagValue& filter,
                                                  const std::vector<HostSlots>& pool) {
  constexpr std::string_view kForm = "write HOST or HOST:0,1, with @ between hosts";
  constexpr int kMostSlots = 1024;
  std::map<std::string, std::set<int>> named;
  for (const std::string& item : split(filter.text, '@')) {
    const std::vector<std::string> halves = split(item, ':');
    if (halves.empty() || halves.size() > 2 || halves.back().empty()) filter.refuse(kForm);
    const auto host = std::ranges::find(pool, halves.front(), &HostSlots::name);
    if (host == pool.end()) {
      filter.refuse(concat(quote(halves.front()), " is not in the hostfile, and without one the ",
                           "only host is localhost"));
    }
    std::set<int>& slots = named[halves.front()];
    for (const std::string& text : split(halves.size() == 2 ? halves.back() : "", ',')) {
      const std::int64_t slot = parse_integer(text).value_or(-1);
      if (slot < 0 || slot >= kMostSlots) filter.refuse(kForm);
      if (!host->slots.empty() && slot >= std::ssize(host->slots)) {
        filter.refuse(concat(host->name(), " has slots 0 to ", host->slots.size() - 1));
      }
      slots.insert(static_cast<int>(slot));
    }
  }
  return named;
}

std::vector<HostSlots> apply_filter(const FlagValue& filter, bool excludes,
                                    const std::vector<HostSlots>& pool) {
  const auto named = parse_filter(filter, pool);
  std::vector<HostSlots> kept;
  for (HostSlots host : pool) {
    const auto found = named.find(host.name());
    if (found == named.end() || found->second.empty()) {
      if ((found == named.end()) == excludes) kept.push_back(host);
    } else if (!excludes) {
      kept.push_back({host.destination, found->second});
    } else if (host.slots.empty()) {
      filter.refuse(concat("no GPUs of ", host.name(), " are known; name those to use instead"));
    } else {
      std::erase_if(host.slots, [&](int slot) { return found->second.contains(slot); });
      if (!host.slots.empty()) kept.push_back(host);
    }
  }
  if (kept.empty()) filter.refuse("it leaves nothing to run on");
  return kept;
}

void run_here(const HostSlots& host, const HostChoice& choice, const std::string& origin,
              Translation& translation) {
  if (host.slots.empty()) return;
  // As with a hostfile's slots, -n overrides the count.
  if (!translation.line.has("nproc-per-node"))
    translation.set("hardware.processes", std::to_string(host.slots.size()), origin);
  if (choice.filter) translation.set_gpus(split(join(host.slots, ","), ','), origin);
}

void run_on_each(const std::vector<HostSlots>& hosts, const HostChoice& choice,
                 const std::string& origin, Translation& translation) {
  const Settings settings = translation.settings();
  const std::int64_t node = settings.integer("cluster.node_rank");
  if (!settings.origin("cluster.node_rank") || node >= std::ssize(hosts)) {
    throw UsageError(
        concat("--no_ssh needs this host's --node_rank, from 0 to ", hosts.size() - 1));
  }
  translation.set("cluster.nodes", std::to_string(hosts.size()), origin);
  if (hosts.size() > 1 && settings.text("cluster.master_addr").empty())
    translation.set("cluster.master_addr", hosts.front().name(), origin);
  run_here(hosts[node], choice, origin, translation);
}

void run_through_ssh(const std::vector<HostSlots>& hosts, const HostChoice& choice,
                     const std::string& origin, Translation& translation) {
  if (choice.launcher && to_lower(choice.launcher->text) != "pdsh") {
    choice.launcher->refuse(
        "xlaunch starts a hostfile's hosts through ssh; leave it out, or leave out the hostfile "
        "and have srun or mpirun start one `xlaunch run` on each");
  }
  std::vector<std::string> entries;
  std::vector<std::string> gpus;
  for (const HostSlots& host : hosts) {
    std::string entry = host.destination;
    // An IPv6 address takes a count only in brackets.
    if (entry.find(':') != std::string::npos) entry.insert(entry.rfind('@') + 1, "[").append("]");
    entries.push_back(host.slots.empty() ? entry : concat(entry, ':', host.slots.size()));
    gpus.push_back(host.slots.empty() ? "all" : join(host.slots, ","));
  }
  translation.set("cluster.hosts", join(entries, ","), origin);
  if (!std::ranges::all_of(hosts, &HostSlots::has_first_slots))
    translation.set_flag("gpus-of-nodes", {join(gpus, "@"), origin});

  const std::filesystem::path home = lookup(translation.environment, "HOME").value_or(".");
  for (const std::filesystem::path& folder : {home, std::filesystem::path(".")}) {
    if (std::error_code absent; !std::filesystem::exists(folder / ".deepspeed_env", absent))
      continue;
    translation.notes.push_back((folder / ".deepspeed_env").string() +
                                " is not read; export its variables, and name them in --export");
  }
}

}  // namespace

bool choose_hosts(const HostChoice& choice, Translation& translation) {
  const auto& source = choice.hostfile ? choice.hostfile : choice.filter;
  if (!source) return false;
  const std::string& origin = source->origin;
  std::vector<HostSlots> hosts = read_pool(choice, translation.environment);
  if (choice.filter) hosts = apply_filter(*choice.filter, choice.filter_excludes, hosts);
  if (choice.nodes && *choice.nodes > std::ssize(hosts)) {
    throw UsageError(concat(origin, ": the job has ", *choice.nodes, " nodes, but the file names ",
                            hosts.size(), " host(s); make the two agree"));
  }
  if (choice.nodes) hosts.resize(*choice.nodes);
  for (HostSlots& host : hosts) {
    if (choice.processes) host.slots = first_slots(*choice.processes);
  }

  const bool is_local = hosts.size() == 1 && hosts.front().destination == "localhost";
  if (choice.is_started_on_each && choice.hostfile) {
    run_on_each(hosts, choice, origin, translation);
  } else if (hosts.size() > 1 || (choice.uses_ssh_for_one && !is_local)) {
    run_through_ssh(hosts, choice, origin, translation);
    return true;
  } else {
    if (!is_local) {
      translation.notes.push_back(concat(hosts.front().name(),
                                         " is the only host, so as under deepspeed the job ",
                                         "runs on this machine; --force_multi uses ssh"));
    }
    run_here(hosts.front(), choice, origin, translation);
  }
  return false;
}

}  // namespace xlaunch
