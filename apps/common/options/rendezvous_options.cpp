#include "apps/common/options/rendezvous_options.h"

#include <algorithm>

#include "apps/common/options/rendezvous_conf.h"
#include "lib/base/error.h"
#include "lib/base/text.h"

namespace xlaunch {
namespace {

constexpr int kHighestPort = 65535;

struct EndpointText {
  std::string host;
  std::optional<std::string> port;
};

EndpointText split_endpoint(const FlagValue& flag) {
  const std::string text(trim(flag.text));
  if (const std::size_t scheme = text.find("://"); scheme != std::string::npos)
    flag.refuse(concat("write HOST:PORT, without ", quote(text.substr(0, scheme + 3))));
  const std::size_t colon = text.ends_with(']') ? std::string::npos : text.rfind(':');
  const std::string host = text.substr(0, colon);
  if (host.empty() || (host.find(':') != std::string::npos && !host.starts_with('['))) {
    flag.refuse("write HOST:PORT, with an IPv6 address in [brackets]");
  }
  if (colon == std::string::npos) return {host};
  return {host, text.substr(colon + 1)};
}

std::string without_brackets(std::string_view host) {
  const bool has_brackets = host.starts_with('[') && host.ends_with(']');
  return std::string(has_brackets ? host.substr(1, host.size() - 2) : host);
}

/// Applies torchrun's aliases for settings. An alias from a PET_* variable is overridden by the
/// setting's own flag and XLAUNCH_* variable.
class Aliases {
 public:
  Aliases(const CommandLine& line, const Environment& environment, Settings& settings,
          RendezvousOptions& options)
      : line_(line), environment_(environment), settings_(settings), options_(options) {}

  void apply() {
    if (const auto timeout = line_.find("shutdown-timeout")) {
      set("recovery.grace_period", timeout->text, *timeout);
    }
    if (const auto conf = line_.find("rdzv-conf")) {
      for (const auto& [key, text] : read_rendezvous_conf(*conf, settings_, options_))
        set(key, text, *conf);
    }
    if (const auto standalone = line_.find("standalone")) {
      apply_standalone(*standalone);
    } else if (const auto endpoint = line_.find("rdzv-endpoint"); endpoint && !options_.etcd) {
      apply_endpoint(*endpoint);
    }
  }

 private:
  void set(std::string_view key, std::string_view text, const FlagValue& alias) {
    const SettingSpec& spec = *find_setting(key);
    const bool alias_is_flag = alias.origin.starts_with("--");
    const auto own_flag = line_.find(spec.flag);
    if (own_flag && alias_is_flag && spec.canonical(text) != settings_.text(key)) {
      throw UsageError(concat(alias.origin, " makes ", key, ' ', quote(text), ", but ",
                              own_flag->origin, " makes it ", quote(own_flag->text),
                              "; keep one of the two"));
    }
    if (!alias_is_flag && (own_flag || lookup(environment_, spec.variable()))) return;
    settings_.set(key, text, alias.origin);
  }

  void apply_standalone(const FlagValue& flag) {
    set("cluster.nodes", "1", flag);
    set("cluster.min_nodes", "all", flag);
    set("cluster.node_rank", "0", flag);
    set("cluster.hosts", "none", flag);
    set("cluster.hostfile", "", flag);
    if (!line_.has("master-addr")) set("cluster.master_addr", "", flag);
    if (!line_.has("master-port")) set("cluster.master_port", "auto", flag);
  }

  void apply_endpoint(const FlagValue& flag) {
    const auto [host, port] = split_endpoint(flag);
    set_from_endpoint("cluster.master_addr", host, flag);
    if (port) set_from_endpoint("cluster.master_port", port == "0" ? "auto" : *port, flag);
  }

  /// As in torchrun, the endpoint overrides --master-addr and --master-port.
  void set_from_endpoint(std::string_view key, std::string_view text, const FlagValue& endpoint) {
    const SettingSpec& spec = *find_setting(key);
    const auto own_flag = line_.find(spec.flag);
    if (!own_flag || !endpoint.origin.starts_with("--")) {
      set(key, text, endpoint);
      return;
    }
    if (spec.canonical(text) != settings_.text(key)) {
      options_.notes.push_back(concat(own_flag->origin, " is not used: as in torchrun, ",
                                      endpoint.origin, " overrides it"));
    }
    settings_.set(key, text, endpoint.origin);
  }

  const CommandLine& line_;
  const Environment& environment_;
  Settings& settings_;
  RendezvousOptions& options_;
};

void read_backend(const FlagValue& flag, RendezvousOptions& options) {
  if (flag.text == "etcd" || flag.text == "etcd-v2") {
    options.etcd.emplace();
  } else if (flag.text == "c10d") {
    options.uses_c10d = true;
  } else if (flag.text != "static") {
    flag.refuse("use static, c10d, etcd-v2 or etcd");
  }
}

void read_etcd(const CommandLine& line, const Settings& settings, RendezvousOptions::Etcd& etcd) {
  if (settings.text("cluster.hosts") != "none" || !settings.text("cluster.hostfile").empty()) {
    const bool is_list = settings.text("cluster.hosts") != "none";
    throw UsageError(
        concat(settings.origin(is_list ? "cluster.hosts" : "cluster.hostfile").value_or(""),
               ": a job through ssh ends with the launcher that started it, so it cannot use etcd; "
               "name no hosts and start a launcher on each node, or leave out --rdzv-backend"));
  }
  const auto flag = line.find("rdzv-endpoint");
  if (!flag) return;
  if (to_lower(flag->text).starts_with("https:")) flag->refuse(kNoTls);
  if (flag->text.find(',') != std::string::npos)
    flag->refuse("give one HOST:PORT; a name may lead to several members of etcd");
  const auto [host, port] = split_endpoint(*flag);
  etcd.host = without_brackets(host);
  const std::int64_t number = port ? parse_integer(*port).value_or(0) : etcd.port;
  if (number < 1 || number > kHighestPort) flag->refuse("a port is a number from 1 to 65535");
  etcd.port = static_cast<int>(number);
}

std::string read_local_address(const FlagValue& flag) {
  std::string address = without_brackets(trim(flag.text));
  const bool has_port = std::ranges::count(address, ':') == 1;
  if (address.empty() || has_port || address.find_first_of(" /,[]") != std::string::npos)
    flag.refuse("write a host name or an address, with no port");
  return address;
}

/// A worker has the variable too, but a job that it launches is another.
std::optional<JobAttempt> read_first_attempt(const Environment& environment) {
  const auto parts = split(lookup(environment, "XLAUNCH_ATTEMPT").value_or(""), ',');
  if (parts.size() != 2 || lookup(environment, "XLAUNCH_STATUS_FILE")) return std::nullopt;
  return JobAttempt{parts[0], std::max<std::int64_t>(parse_integer(parts[1]).value_or(0), 0)};
}

}  // namespace

RendezvousOptions read_rendezvous_options(const CommandLine& line, const Environment& environment,
                                          Settings& settings) {
  RendezvousOptions options{.first_attempt = read_first_attempt(environment)};
  if (const auto flag = line.find("rdzv-backend")) read_backend(*flag, options);
  if (const auto flag = line.find("local-addr")) options.local_address = read_local_address(*flag);
  Aliases(line, environment, settings, options).apply();
  if (line.has("standalone")) options.etcd.reset();
  if (!options.etcd) return options;
  read_etcd(line, settings, *options.etcd);
  if (const auto flag = line.find("master-addr"))
    options.notes.push_back(flag->origin + " is not used, as etcd elects node 0");
  return options;
}

}  // namespace xlaunch
