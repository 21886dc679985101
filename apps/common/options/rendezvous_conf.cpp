#include "apps/common/options/rendezvous_conf.h"

#include <algorithm>
#include <array>

#include "lib/base/error.h"
#include "lib/base/text.h"

namespace xlaunch {
namespace {

constexpr double kLongestConfSeconds = 365.0 * 24 * 60 * 60;
// Those of torchrun's etcd-v2, and of its etcd.
constexpr std::array<std::string_view, 6> kTlsKeys = {"ssl_cert", "ssl_cert_key", "ca_cert",
                                                      "cert",     "key",          "cacert"};

class ConfReader {
 public:
  ConfReader(const FlagValue& flag, RendezvousOptions& options) : flag_(flag), options_(options) {}

  std::map<std::string, std::string> read(const Settings& settings) {
    for (const std::string& item : split(flag_.text, ',')) {
      item_ = item;
      const std::size_t equals = item.find('=');
      value_ = equals == std::string::npos ? "" : trim(item.substr(equals + 1));
      if (value_.empty()) refuse("write KEY=VALUE");
      const std::string key(trim(item.substr(0, equals)));
      if (!read_time(key)) read_other(key);
    }
    const auto at_least = [&](const char* key, std::optional<double> seconds) {
      if (settings.origin(key) && !texts_.contains(key)) return;
      const auto given = parse_number(texts_.contains(key) ? texts_[key] : settings.text(key));
      if (given && seconds > given) texts_[key] = in_full(seconds.value_or(0));
    };
    at_least("cluster.node_timeout", heartbeat_timeout_);
    // Under c10d it is also how long torchrun waits for the host to come up.
    if (!options_.etcd) at_least("cluster.join_timeout", options_.read_timeout);
    return texts_;
  }

 private:
  [[noreturn]] void refuse(std::string_view remedy) const {
    throw UsageError(concat(flag_.origin, " cannot hold ", quote(item_), "; ", remedy));
  }

  [[nodiscard]] double positive() const {
    const double number = parse_number(value_).value_or(0);
    if (number <= 0 || number > kLongestConfSeconds)
      refuse("it takes a number above 0, and no more than a year's seconds");
    return number;
  }

  bool read_time(const std::string& key) {
    if (key == "join_timeout" || key == "timeout") {
      texts_["cluster.join_timeout"] = value_;
    } else if (key == "last_call_timeout") {
      texts_["cluster.last_call"] = value_;
    } else if (keep_alive_.contains(key)) {
      keep_alive_[key] = positive();
      texts_["cluster.node_timeout"] =
          concat(keep_alive_["keep_alive_interval"] * keep_alive_["keep_alive_max_attempt"]);
    } else if (key == "heartbeat_timeout") {
      heartbeat_timeout_ = positive();
    } else if (key == "read_timeout") {
      options_.read_timeout = positive();
    } else if (key == "close_timeout") {
      options_.close_timeout = positive();
    } else {
      return false;
    }
    return true;
  }

  void read_other(const std::string& key) {
    const std::string word = to_lower(value_);
    if (key == "is_host") {
      read_is_host(word);
    } else if (key == "store_type") {
      if (word != "tcp") refuse("the launchers meet over TCP, so use tcp");
    } else if (key == "protocol") {
      if (word != "http") refuse(word == "https" ? kNoTls : "use http");
    } else if (std::ranges::count(kTlsKeys, key) > 0) {
      refuse(kNoTls);
    } else if (key == "etcd_prefix") {
      if (!options_.etcd) refuse("it needs --rdzv-backend etcd-v2");
      options_.etcd->prefix = value_.substr(0, value_.find_last_not_of('/') + 1);
    } else {
      refuse(
          "its keys are join_timeout, timeout, last_call_timeout, read_timeout, close_timeout, "
          "heartbeat_timeout, keep_alive_interval, keep_alive_max_attempt, is_host, store_type, "
          "protocol and etcd_prefix");
    }
  }

  void read_is_host(const std::string& word) {
    if (options_.etcd) refuse("etcd elects node 0, so leave it out");
    const auto truth =
        SettingSpec{.type = SettingType::kBoolean,
                    .synonyms = {{"t", "true"}, {"y", "true"}, {"f", "false"}, {"n", "false"}}}
            .canonical(word);
    if (!truth) refuse("write is_host=1 or 0");
    options_.is_host = truth == "true";
  }

  const FlagValue& flag_;
  RendezvousOptions& options_;
  std::string item_;
  std::string value_;
  std::map<std::string, std::string> texts_;  // by key; the last one counts
  std::map<std::string, double> keep_alive_ = {{"keep_alive_interval", 5},
                                               {"keep_alive_max_attempt", 3}};  // as in torchrun
  std::optional<double> heartbeat_timeout_;
};

}  // namespace

std::map<std::string, std::string> read_rendezvous_conf(const FlagValue& flag,
                                                        const Settings& settings,
                                                        RendezvousOptions& options) {
  return ConfReader(flag, options).read(settings);
}

}  // namespace xlaunch
