#include "apps/common/options/host_list.h"

#include <algorithm>
#include <cctype>
#include <map>

#include "apps/common/config/config_text.h"
#include "lib/base/error.h"
#include "lib/base/text.h"

namespace xlaunch {
namespace {

// Each costs this machine an ssh process.
constexpr std::size_t kMostHosts = 1024;
constexpr std::size_t kLongestDestination = 300;
constexpr int kMostSlots = 1024;
constexpr std::string_view kForms = "write HOST, HOST:N or HOST slots=N, for N processes";

// A leading dash would be an option to ssh.
bool is_destination(std::string_view text) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 ||
           std::string_view("._-@:%").find(static_cast<char>(c)) != std::string_view::npos;
  };
  return !text.empty() && text.size() <= kLongestDestination && !text.starts_with('-') &&
         !text.ends_with('@') && text.find("@-") == std::string_view::npos &&
         std::ranges::all_of(text, is_plain);
}

/// A host and the text of its count, if it has one.
std::pair<std::string, std::optional<std::string>> split_entry(std::string_view entry) {
  const std::size_t space = std::min(entry.find_first_of(" \t"), entry.size());
  std::string host(entry.substr(0, space));
  std::optional<std::string> count;
  if (space < entry.size()) {
    const auto halves = split(entry.substr(space), '=');
    if (halves.size() != 2 || to_lower(halves[0]) != "slots") return {};
    count = halves[1];
  }
  // An IPv6 address takes a count only in brackets.
  const bool has_count = std::ranges::count(host, ':') == 1 || host.find("]:") != std::string::npos;
  if (has_count && count) return {};
  if (has_count) {
    count = host.substr(host.rfind(':') + 1);
    host.erase(host.rfind(':'));
  }
  const std::size_t name = host.rfind('@') + 1;
  if (host.ends_with(']') && host[name] == '[') host.erase(name, 1).pop_back();
  return {host, count};
}

class HostList {
 public:
  void add(std::string_view entry, const std::string& location) {
    const auto [destination, count] = split_entry(entry);
    if (!is_destination(destination)) {
      throw UsageError(concat(location, ": cannot read ", quote(entry), "; ", kForms));
    }
    SshHost host{destination};
    if (count) {
      const std::int64_t slots = parse_integer(*count).value_or(0);
      if (slots < 1 || slots > kMostSlots) {
        throw UsageError(concat(location, ": ", destination, " cannot have ", quote(*count),
                                " processes; give 1 to ", kMostSlots,
                                ", and ssh's port in --ssh-command"));
      }
      host.slots = static_cast<int>(slots);
    }
    const auto [seen, is_new] = seen_.emplace(to_lower(host.name()), Seen{hosts_.size()});
    if (!is_new) {
      count_again(host, seen->second, location);
      return;
    }
    if (hosts_.size() == kMostHosts) {
      throw UsageError(
          concat(location, ": ssh starts at most ", kMostHosts, " hosts; use a scheduler"));
    }
    hosts_.push_back(std::move(host));
  }

  /// A list that repeats any host has an entry for each slot, as PBS and LSF write it.
  [[nodiscard]] std::vector<SshHost> hosts() const {
    std::vector<SshHost> counted = hosts_;
    if (std::ranges::any_of(seen_, [](const auto& entry) { return entry.second.times > 1; })) {
      for (const auto& [name, seen] : seen_) {
        if (!counted[seen.index].slots) counted[seen.index].slots = seen.times;
      }
    }
    return counted;
  }

 private:
  struct Seen {
    std::size_t index = 0;
    int times = 1;
  };

  void count_again(const SshHost& host, Seen& seen, const std::string& location) const {
    const SshHost& first = hosts_[seen.index];
    if (host.slots || first.slots || to_lower(host.destination) != to_lower(first.destination)) {
      throw UsageError(concat(location, ": ", host.name(),
                              " is named twice; name it once with its ",
                              "count, or alike and with no count for each process"));
    }
    if (++seen.times > kMostSlots) {
      throw UsageError(
          concat(location, ": ", host.name(), " cannot have over ", kMostSlots, " processes"));
    }
  }

  std::vector<SshHost> hosts_;
  std::map<std::string, Seen> seen_;
};

std::vector<SshHost> read_hostfile(const std::string& file) {
  HostList list;
  std::istringstream text(read_config_text(file, "hostfile"));
  int number = 0;
  for (std::string line; std::getline(text, line);) {
    ++number;
    const std::string_view entry = trim(std::string_view(line).substr(0, line.find('#')));
    if (!entry.empty()) list.add(entry, concat(file, ':', number));
  }
  if (list.hosts().empty()) throw UsageError(concat(file, " names no host; ", kForms));
  return list.hosts();
}

}  // namespace

int precedence_of(const Settings& settings, std::string_view key) {
  const auto origin = settings.origin(key);
  if (!origin) return 0;
  if (origin->starts_with("--")) return 4;
  if (origin->starts_with("XLAUNCH_")) return 3;
  const bool is_file_and_line = origin->find(':') != std::string::npos;
  return is_file_and_line ? 1 : 2;
}

std::string_view key_of_hosts(const Settings& settings) {
  const bool uses_file =
      !settings.text("cluster.hostfile").empty() &&
      precedence_of(settings, "cluster.hostfile") > precedence_of(settings, "cluster.hosts");
  return uses_file ? "cluster.hostfile" : "cluster.hosts";
}

std::vector<SshHost> read_hosts(const Settings& settings) {
  const bool has_list = settings.text("cluster.hosts") != "none";
  const bool has_file = !settings.text("cluster.hostfile").empty();
  const std::string_view key = key_of_hosts(settings);
  const bool uses_file = key == "cluster.hostfile";
  const std::string origin = settings.origin(key).value_or("");
  if (has_list && has_file &&
      precedence_of(settings, "cluster.hosts") == precedence_of(settings, "cluster.hostfile")) {
    throw UsageError(origin + ": there is a hostfile too; keep one of the two");
  }
  if (!has_list && !uses_file) return {};

  // A node rank overrides the hosts, so one config file serves both ssh and a scheduler.
  const int rank_precedence = precedence_of(settings, "cluster.node_rank");
  if (rank_precedence > precedence_of(settings, key)) return {};
  if (rank_precedence == precedence_of(settings, key)) {
    throw UsageError(origin + ": the hosts are numbered in order, so leave out the node rank");
  }
  if (uses_file) return read_hostfile(settings.text(key));
  HostList list;
  for (const std::string& entry : settings.list(key)) list.add(entry, origin);
  return list.hosts();
}

}  // namespace xlaunch
