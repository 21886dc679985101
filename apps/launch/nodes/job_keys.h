#pragma once

#include <optional>

#include "apps/common/console/console.h"
#include "apps/launch/etcd/background_call.h"
#include "apps/launch/etcd/client.h"
#include "apps/launch/nodes/job_record.h"
#include "apps/launch/supervise/worker.h"

namespace xlaunch {

/// A job's two keys in etcd: its record, and a key that lasts as long as its coordinator's lease.
/// It reads and writes them in the background, one call at a time, and reports an outage.
class JobKeys {
 public:
  /// Both keys at one moment.
  struct View {
    std::optional<JobRecord> record;
    std::int64_t record_revision = 0;
    std::int64_t lease_revision = 0;  // 0 while nobody holds the lease
    bool is_lease_ours = false;
  };
  /// It takes effect only if both keys are still as in view().
  struct Write {
    JobRecord record;
    bool keeps_lease = true;
  };

  JobKeys(const Job& job, Console& console);

  /// Reads the keys. Any call but a plain read also renews this launcher's lease, or gets a new
  /// one.
  void begin_call(bool renews_lease, const std::optional<Write>& write);
  void prepare(Poller& poller) const;
  /// True if there is a new view.
  bool advance();

  [[nodiscard]] bool is_calling() const { return call_.has_value(); }
  [[nodiscard]] const View& view() const { return state_.view; }
  /// This machine's address on its route to etcd.
  [[nodiscard]] const std::string& own_address() const { return state_.client.own_address(); }
  /// "etcd at a:2379", and why the last call failed if it did.
  [[nodiscard]] std::string describe() const;

 private:
  struct State {
    EtcdClient client;
    std::int64_t lease = 0;
    View view;
    std::string error;
  };

  void report_outage();

  Console& console_;
  std::string endpoint_;
  std::string prefix_;
  Seconds lease_time_;
  State state_;  // a call works on a copy
  std::optional<BackgroundCall<State>> call_;
  Instant next_report_;
  bool has_reported_ = false;
};

}  // namespace xlaunch
