#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "apps/common/process/clock.h"

namespace xlaunch {

/// etcd's v3 API, through its JSON gateway. Every call blocks, and throws std::exception if it
/// fails; it may then have taken effect or not.
class EtcdClient {
 public:
  struct Entry {
    std::string key;
    std::string value;
    std::int64_t revision = 0;  // of its last change; 0 if there is no such key
    std::int64_t lease = 0;
  };
  struct Change {
    std::string key;
    std::int64_t expected_revision = 0;
    std::optional<std::string> value;  // none deletes the key
    std::int64_t lease = 0;
  };

  /// `timeout` is for each call.
  EtcdClient(std::string host, int port, Seconds timeout)
      : host_(std::move(host)), port_(port), timeout_(timeout) {}

  std::int64_t grant_lease(Seconds time_to_live);
  /// False if it has expired.
  bool renew_lease(std::int64_t lease);
  /// One transaction: makes the changes if every key has its expected revision, and then reads.
  std::vector<Entry> transact(const std::vector<Change>& changes,
                              const std::vector<std::string>& keys);

  /// This machine's end of the last connection.
  [[nodiscard]] const std::string& own_address() const { return own_address_; }

 private:
  std::string post(const char* path, std::string body);

  std::string host_;
  int port_;
  Seconds timeout_;
  std::size_t failures_ = 0;  // each moves on to the host's next address
  std::string own_address_;
};

}  // namespace xlaunch
