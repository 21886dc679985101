#include "apps/common/options/rendezvous_conf.h"

#include "lib/base/error.h"
#include "lib/base/text.h"
#include "lib/contract/settings.h"

namespace xlaunch {

RendezvousConf read_rendezvous_conf(const FlagValue& flag) {
  RendezvousConf conf;
  std::map<std::string, double> keep_alive = {{"keep_alive_interval", 5},
                                              {"keep_alive_max_attempt", 3}};  // as in torchrun
  for (const std::string& item : split(flag.text, ',')) {
    auto halves = split(item, '=');
    if (halves.size() != 2) halves.assign(2, "");
    const std::string& key = halves[0];
    const auto number = parse_number(halves[1]);
    const auto truth = SettingSpec{.type = SettingType::kBoolean}.canonical(halves[1]);
    if (key == "join_timeout" || key == "timeout") {
      conf.settings["cluster.join_timeout"] = halves[1];
    } else if (key == "last_call_timeout") {
      conf.settings["cluster.last_call"] = halves[1];
    } else if (keep_alive.contains(key) && number) {
      keep_alive[key] = *number;
      conf.settings["cluster.node_timeout"] =
          concat(keep_alive["keep_alive_interval"] * keep_alive["keep_alive_max_attempt"]);
    } else if (key == "is_host" && truth) {
      conf.is_host = *truth == "true";
    } else {
      throw UsageError(
          concat(flag.origin, " cannot hold ", quote(item),
                 "; it takes numbers for join_timeout, timeout, last_call_timeout, "
                 "keep_alive_interval and keep_alive_max_attempt, and is_host=1 or 0"));
    }
  }
  return conf;
}

}  // namespace xlaunch
