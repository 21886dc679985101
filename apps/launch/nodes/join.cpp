#include "apps/launch/nodes/join.h"

#include <algorithm>
#include <csignal>

#include "apps/common/net/network.h"
#include "apps/launch/nodes/connector.h"
#include "lib/base/error.h"
#include "lib/base/signals.h"
#include "lib/base/text.h"

namespace xlaunch {
namespace {

constexpr Seconds kHostCheckInterval{1};
// For a launcher that is told to stop: etcd may know that the job has ended, or have elected it.
constexpr Seconds kLastAnswerTimeout{2};

bool names_this_machine(const std::string& name, const std::string& host) {
  if (to_lower(name) == to_lower(host)) return true;
  return std::ranges::any_of(resolve(name).addresses, is_own_address);
}

Membership as_coordinator(const Job& job, Console& console, Election* election) {
  auto [ours, theirs] = make_socket_pair();
  Membership membership{
      .coordinator = std::make_unique<Coordinator>(job, console, std::move(theirs), election),
      .connection = std::make_unique<Connection>(std::move(ours))};
  membership.connection->trust({});
  return membership;
}

Membership as_follower(const Job& job, Connector::Admission admission) {
  const Rendezvous& rendezvous = job.plan.rendezvous;
  const Seconds timeout(job.plan.settings.number("cluster.node_timeout"));
  Connection::Timeouts timeouts{timeout, timeout};
  if (const Seconds patience(rendezvous.read_timeout.value_or(0));
      !rendezvous.uses_etcd && patience > timeout) {
    timeouts = {patience, timeout, "read_timeout"};
  }
  admission.connection.trust(timeouts);
  return {.connection = std::make_unique<Connection>(std::move(admission.connection)),
          .coordinator_host = admission.coordinator_host};
}

Membership as_stopped(const EventLoop& loop) {
  const int signal = loop.stop_signal().value_or(SIGTERM);
  return {.exit_code = signal == SIGUSR1 ? kExitPreempted : exit_code_of_signal(signal)};
}

std::optional<Membership> try_to_coordinate(const Job& job, Console& console,
                                            Connector& connector) {
  const Rendezvous& rendezvous = job.plan.rendezvous;
  const bool is_guess = rendezvous.is_dynamic && !rendezvous.is_host;
  const bool should =
      is_guess ? names_this_machine(rendezvous.address, job.host)
               : rendezvous.is_host.value_or(job.plan.workers.front().place.node_rank == 0);
  if (!should) return std::nullopt;
  try {
    return as_coordinator(job, console, nullptr);
  } catch (const UsageError& error) {
    if (!is_guess) throw;
    connector.note_listen_error(error.what());  // or another launcher on this machine came first
    return std::nullopt;
  }
}

Membership join_at_endpoint(const Job& job, EventLoop& loop) {
  Connector connector(job, job.plan.rendezvous.address, job.plan.rendezvous.port, loop.console());
  Instant next_check = Clock::now();
  while (!loop.stop_signal()) {
    if (connector.is_idle() && Clock::now() >= next_check) {
      if (auto own = try_to_coordinate(job, loop.console(), connector)) return std::move(*own);
      next_check = from_now(kHostCheckInterval);
    }
    Poller poller;
    connector.prepare(poller);
    loop.run_once(poller, nullptr);
    loop.stop_on_idle_preemption();
    if (auto admission = connector.advance(poller)) return as_follower(job, std::move(*admission));
  }
  return as_stopped(loop);
}

class EtcdJoin {
 public:
  EtcdJoin(const Job& job, EventLoop& loop, Election& election)
      : job_(job), loop_(loop), election_(election) {}

  Membership run() {
    while (!is_decided() && !loop_.stop_signal()) {
      choose_target();
      Poller poller;
      if (connector_) connector_->prepare(poller);
      wait(poller);
      if (!connector_ || is_decided()) continue;
      if (auto admission = connector_->advance(poller)) {
        election_.follow(target_);
        return as_follower(job_, std::move(*admission));
      }
      if (connector_->is_port_closed()) election_.note_refused(target_);
    }
    if (!is_decided()) withdraw();
    if (election_.has_won()) return as_coordinator(job_, loop_.console(), &election_);
    const auto& ending = election_.ending();
    if (!ending) return as_stopped(loop_);
    loop_.console().say(concat("etcd says that the job has ended, with code ", ending->exit_code,
                               ending->report.empty() ? "." : ": ", ending->report));
    return {.exit_code = ending->exit_code};
  }

 private:
  [[nodiscard]] bool is_decided() const { return election_.has_won() || election_.ending(); }

  void wait(Poller& poller) {
    if (!connector_) poller.wake_at(deadline_);
    election_.prepare(poller);
    loop_.run_once(poller, nullptr);
    loop_.stop_on_idle_preemption();
    election_.advance();
  }

  void choose_target() {
    const JobRecord* found = election_.coordinator();
    if (found == nullptr) {
      if (connector_) deadline_ = join_deadline();
      connector_.reset();
      if (Clock::now() < deadline_) return;
      throw std::runtime_error(concat("no node 0 was elected through ", election_.describe_etcd(),
                                      " within ", job_.plan.settings.text("cluster.join_timeout"),
                                      " s.\nCheck that etcd runs there, or raise --join-timeout."));
    }
    if (connector_ && found->coordinator == target_.coordinator) return;
    target_ = *found;
    // A machine need not be able to resolve its own name.
    const bool is_here = target_.address == job_.host && election_.is_on_etcd_host();
    connector_.emplace(job_, is_here ? "127.0.0.1" : target_.address, target_.port,
                       loop_.console());
  }

  void withdraw() {
    connector_.reset();
    election_.withdraw();
    deadline_ = from_now(kLastAnswerTimeout);
    while (election_.is_busy() && !is_decided() && Clock::now() < deadline_) {
      Poller poller;
      wait(poller);
    }
  }

  [[nodiscard]] Instant join_deadline() const {
    return from_now(Seconds(job_.plan.settings.number("cluster.join_timeout")));
  }

  const Job& job_;
  EventLoop& loop_;
  Election& election_;
  JobRecord target_;
  std::optional<Connector> connector_;  // which has a deadline of its own
  Instant deadline_ = join_deadline();
};

}  // namespace

Membership join_job(const Job& job, EventLoop& loop, Election* election) {
  return election ? EtcdJoin(job, loop, *election).run() : join_at_endpoint(job, loop);
}

}  // namespace xlaunch
