#include "apps/launch/nodes/job_keys.h"

#include <algorithm>

#include "apps/common/net/network.h"
#include "apps/launch/nodes/message.h"
#include "lib/base/text.h"

namespace xlaunch {
namespace {

constexpr Seconds kUnreportedOutage{2};
constexpr Seconds kOutageReportInterval{60};

// A call that got lost must leave time for another before the lease expires, whatever
// read_timeout allows. etcd itself gives up on a request after 7 s.
Seconds call_timeout(const Job& job) {
  const double usual = std::clamp(job.plan.settings.number("cluster.node_timeout") / 3, 5.0, 10.0);
  return Seconds(std::min(job.plan.rendezvous.read_timeout.value_or(usual), usual));
}

JobKeys::View as_view(const EtcdClient::Entry& record, const EtcdClient::Entry& holder,
                      std::int64_t lease) {
  JobKeys::View view{.record_revision = record.revision,
                     .lease_revision = holder.revision,
                     .is_lease_ours = lease != 0 && holder.lease == lease};
  try {
    if (record.revision != 0) view.record = JobRecord::decode(record.value);
  } catch (const ProtocolError&) {
    throw std::runtime_error(concat("its key ", record.key, " is not one of xlaunch's; delete it, ",
                                    "or choose another --rdzv-id"));
  }
  return view;
}

}  // namespace

JobKeys::JobKeys(const Job& job, Console& console)
    : console_(console),
      endpoint_(format_endpoint(job.plan.rendezvous.address, job.plan.rendezvous.port)),
      prefix_(concat(job.plan.rendezvous.etcd_prefix, '/', job.plan.rendezvous.job_id)),
      lease_time_(job.plan.settings.number("cluster.node_timeout")),
      state_{EtcdClient(job.plan.rendezvous.address, job.plan.rendezvous.port, call_timeout(job))},
      next_report_(after(Clock::process_time(), kUnreportedOutage)) {}

void JobKeys::begin_call(bool renews_lease, const std::optional<Write>& write) {
  const auto call = [renews_lease, write, prefix = prefix_, lease_time = lease_time_](State state) {
    const std::vector<std::string> keys = {prefix + "/job", prefix + "/coordinator"};
    try {
      if ((renews_lease || write) && (state.lease == 0 || !state.client.renew_lease(state.lease)))
        state.lease = state.client.grant_lease(lease_time);
      std::vector<EtcdClient::Change> changes;
      if (write) {
        // etcd refuses the whole transaction if the lease has expired by then.
        changes = {{keys[0], state.view.record_revision, write->record.encode()},
                   {keys[1], state.view.lease_revision, std::nullopt, state.lease}};
        if (write->keeps_lease) changes.back().value = write->record.address;
      }
      const auto entries = state.client.transact(changes, keys);
      state.view = as_view(entries[0], entries[1], state.lease);
      state.error.clear();
    } catch (const std::exception& error) {
      state.error = error.what();
    }
    return state;
  };
  call_.emplace(std::packaged_task<State()>([call, state = state_] { return call(state); }));
}

void JobKeys::prepare(Poller& poller) const {
  if (call_) call_->prepare(poller);
}

bool JobKeys::advance() {
  if (!call_ || !call_->is_done()) return false;
  state_ = call_->take();
  call_.reset();
  if (!state_.error.empty()) {
    report_outage();
    return false;
  }
  if (std::exchange(has_reported_, false)) console_.say(describe() + " answers again.");
  next_report_ = after(Clock::process_time(), kUnreportedOutage);
  return true;
}

void JobKeys::report_outage() {
  if (Clock::process_time() < next_report_) return;
  next_report_ = after(Clock::process_time(), kOutageReportInterval);
  has_reported_ = true;
  console_.say(concat("waiting for ", describe(),
                      ".\nRanks that run go on, but the job cannot start, restart or finish."));
}

std::string JobKeys::describe() const {
  return concat("etcd at ", endpoint_, state_.error.empty() ? "" : " (" + state_.error + ')');
}

}  // namespace xlaunch
