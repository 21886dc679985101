#include "apps/common/options/rendezvous_options.h"

#include "lib/base/error.h"
#include "lib/base/text.h"

namespace xlaunch {
namespace {

/// Applies torchrun's aliases for settings. An alias from a PET_* variable is overridden by the
/// setting's own flag and XLAUNCH_* variable.
class Aliases {
 public:
  Aliases(const CommandLine& line, const Environment& environment, Settings& settings,
          RendezvousOptions& options)
      : line_(line), environment_(environment), settings_(settings), is_host_(options.is_host) {}

  void apply() {
    if (const auto timeout = line_.find("shutdown-timeout")) {
      set("recovery.grace_period", timeout->text, *timeout);
    }
    if (const auto conf = line_.find("rdzv-conf")) apply_conf(*conf);
    if (const auto standalone = line_.find("standalone")) {
      apply_standalone(*standalone);
    } else if (const auto endpoint = line_.find("rdzv-endpoint")) {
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

  void apply_conf(const FlagValue& flag) {
    std::map<std::string, std::string> texts;  // by key; the last one counts
    std::map<std::string, double> keep_alive = {{"keep_alive_interval", 5},
                                                {"keep_alive_max_attempt", 3}};  // as in torchrun
    for (const std::string& item : split(flag.text, ',')) {
      auto halves = split(item, '=');
      if (halves.size() != 2) halves.assign(2, "");
      const std::string& key = halves[0];
      const auto number = parse_number(halves[1]);
      const auto truth = SettingSpec{.type = SettingType::kBoolean}.canonical(halves[1]);
      if (key == "join_timeout" || key == "timeout") {
        texts["cluster.join_timeout"] = halves[1];
      } else if (key == "last_call_timeout") {
        texts["cluster.last_call"] = halves[1];
      } else if (keep_alive.contains(key) && number) {
        keep_alive[key] = *number;
        texts["cluster.node_timeout"] =
            concat(keep_alive["keep_alive_interval"] * keep_alive["keep_alive_max_attempt"]);
      } else if (key == "is_host" && truth) {
        is_host_ = *truth == "true";
      } else {
        throw UsageError(
            concat(flag.origin, " cannot hold ", quote(item),
                   "; it takes numbers for join_timeout, timeout, last_call_timeout, "
                   "keep_alive_interval and keep_alive_max_attempt, and is_host=1 or 0"));
      }
    }
    for (const auto& [key, text] : texts) set(key, text, flag);
  }

  void apply_endpoint(const FlagValue& flag) {
    const std::string_view text = trim(flag.text);
    const std::size_t colon = text.ends_with(']') ? std::string_view::npos : text.rfind(':');
    const std::string_view host = text.substr(0, colon);
    if (host.empty() || (host.find(':') != std::string_view::npos && !host.starts_with('['))) {
      flag.refuse("write HOST:PORT, with an IPv6 address in [brackets]");
    }
    set("cluster.master_addr", host, flag);
    if (colon == std::string_view::npos) return;
    const std::string_view port = text.substr(colon + 1);
    set("cluster.master_port", port == "0" ? "auto" : port, flag);
  }

  const CommandLine& line_;
  const Environment& environment_;
  Settings& settings_;
  std::optional<bool>& is_host_;
};

}  // namespace

RendezvousOptions read_rendezvous_options(const CommandLine& line, const Environment& environment,
                                          Settings& settings) {
  RendezvousOptions options;
  Aliases(line, environment, settings, options).apply();
  if (const auto flag = line.find("rdzv-backend");
      flag && flag->text != "static" && flag->text != "c10d") {
    flag->refuse("the launchers need no outside store, so use static or c10d");
  }
  if (const auto flag = line.find("rdzv-backend")) options.uses_c10d = flag->text == "c10d";
  return options;
}

}  // namespace xlaunch
