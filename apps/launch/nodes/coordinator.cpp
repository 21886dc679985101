#include "apps/launch/nodes/coordinator.h"

#include <algorithm>
#include <csignal>

#include "apps/common/net/network.h"
#include "apps/launch/supervise/supervisor.h"
#include "lib/base/error.h"
#include "lib/base/signals.h"
#include "lib/base/text.h"

namespace xlaunch {
namespace {

// For etcd to record any end but success. A scheduler that has sent SIGTERM will not wait long.
constexpr Seconds kRecordTimeout{10};

}  // namespace

Coordinator::Coordinator(const Job& job, Console& console, FileDescriptor own_node,
                         Election* election)
    : job_(job), rendezvous_(job.plan.rendezvous), console_(console), election_(election) {
  if (election) {
    const JobRecord& record = election->record();
    rendezvous_.local_address = rendezvous_.address = record.address;
    rendezvous_.port = record.port;
    progress_ = record.progress;
  } else {
    rendezvous_port_ = ReservedPort::exactly(rendezvous_.port);
    const JobAttempt first = rendezvous_.first_attempt.value_or(JobAttempt{random_token()});
    progress_ = {.job = first.job, .next_generation = first.generation};
  }
  listener_.emplace(job, rendezvous_, console);
  peers_.push_back({Connection(std::move(own_node)), NodeInfo::of(job), std::nullopt, true});
  peers_.front().connection.trust({});
  if (progress_.is_running || progress_.ended_attempts > 0) {
    take_over();
  } else {
    begin_rendezvous({.wanted = rendezvous_.max_nodes, .last_call = setting("cluster.last_call")});
  }
}

Seconds Coordinator::setting(std::string_view key) const {
  return Seconds(job_.plan.settings.number(key));
}

void Coordinator::prepare(Poller& poller) const {
  if (listener_) listener_->prepare(poller);
  for (const Peer& peer : peers_) peer.connection.prepare(poller);
  if (closing_) {
    if (!is_closed_) poller.wake_at(closing_->deadline);
  } else if (tracker_) {
    tracker_->prepare(poller);
    poller.wake_at(last_call_);
  } else if (round_) {
    round_->prepare(poller);
    poller.wake_at(start_deadline_);
  }
}

void Coordinator::advance(const Poller& poller) {
  for (Peer& peer : peers_) receive_from(peer, poller);
  std::erase_if(peers_, [&](const Peer& peer) {
    return peer.connection.close_reason() || (peer.was_told_to_exit && !closing_);
  });
  if (listener_) admit_all(*listener_, poller);
  if (is_closed_) listener_.reset();
  const bool is_suspended = broadcast_suspension();
  if (closing_) {
    advance_closing(*closing_);
  } else if (tracker_) {
    advance_attempt(*tracker_, is_suspended);
  } else if (round_) {
    advance_rendezvous(*round_);
  }
}

// The last coordinator counts as any other node that was lost.
void Coordinator::take_over() {
  say(concat("the node on ", job_.host, " is node 0 now."));
  if (std::exchange(progress_.is_running, false)) {
    ++progress_.ended_attempts;
    if (!rendezvous_.is_elastic() && progress_.restarts >= max_restarts()) {
      end("the job has lost a node, and --max-restarts allows no further start.", kExitFailure);
      return;
    }
    if (!rendezvous_.is_elastic())
      say(announce_restart(++progress_.restarts, max_restarts(), Seconds(0)));
    record_progress();
  }
  // The other survivors may still be stopping their ranks.
  begin_rendezvous(
      {.wanted = progress_.nodes,
       .last_call = std::min(setting("cluster.last_call"), setting("cluster.node_timeout"))});
}

void Coordinator::begin_rendezvous(const RendezvousRound::Terms& terms) {
  tracker_.reset();
  for (Peer& peer : peers_) peer.number.reset();
  round_.emplace(rendezvous_, terms, setting("cluster.join_timeout"));
}

void Coordinator::advance_rendezvous(RendezvousRound& round) {
  const RendezvousRound::Status status = round.advance(peers_);
  if (status.has_timed_out) {
    end(status.text, kExitFailure);
    return;
  }
  if (!status.text.empty()) say(status.text);
  if (count() < rendezvous_.min_nodes && !listener_) listener_.emplace(job_, rendezvous_, console_);
  if (progress_.is_running != status.is_complete) {
    progress_.is_running = status.is_complete;
    progress_.nodes = count() - 1;
    if (status.is_complete) ++progress_.next_generation;
    start_deadline_ = status.is_complete ? from_now(setting("cluster.join_timeout")) : kNever;
    record_progress();
  }
  if (status.is_complete && is_recorded()) {
    start();
  } else if (Clock::now() >= start_deadline_) {
    end(concat("gave up waiting for ", election_->describe_etcd(), " after ",
               setting("cluster.join_timeout").count(), " s; no start is possible without it."),
        kExitFailure);
  }
}

void Coordinator::start() {
  int port = rendezvous_.port;
  if (rendezvous_.shares_port()) {
    listener_.reset();
  } else {
    store_port_ = ReservedPort::any_free();  // while the last is reserved, so it differs
    port = store_port_->number();
  }
  const std::vector<Peer*> nodes = number_nodes(peers_, rendezvous_);
  int world_size = 0;
  for (const Peer* peer : nodes) world_size += peer->node.processes;
  if (rendezvous_.is_elastic()) {
    say(concat("starting ", world_size, " rank(s) on ", nodes.size(), " node(s)."));
  }
  Message order("start");
  order.set("nodes", std::ssize(nodes)).set("world_size", world_size).set("port", port);
  order.set("address", external_address(nodes));
  if (rendezvous_.local_address) order.set("master", *rendezvous_.local_address);
  order.set("attempt", progress_.ended_attempts).set("restarts", progress_.restarts);
  order.set("job", progress_.job).set("generation", progress_.next_generation - 1);
  int node_rank = 0;
  int first_rank = 0;
  for (Peer* peer : nodes) {
    peer->connection.send(order.set("node_rank", node_rank++).set("first_rank", first_rank));
    first_rank += peer->node.processes;
  }
  started_at_ = Clock::now();
  last_call_ = start_deadline_ = kNever;
  tracker_.emplace(node_rank, world_size, job_.plan.settings, [this](const Message& message) {
    for (Peer& peer : peers_) {
      if (peer.number) peer.connection.send(message);
    }
  });
}

void Coordinator::advance_attempt(AttemptTracker& tracker, bool is_suspended) {
  if (!is_suspended) consider_scaling_up(tracker);
  tracker.advance();
  if (tracker.is_over())
    finish_attempt(evaluate_attempt(tracker.record(), rendezvous_.is_elastic()));
}

void Coordinator::consider_scaling_up(AttemptTracker& tracker) {
  const auto working =
      std::ranges::count_if(peers_, [](const Peer& peer) { return !!peer.number; });
  if (working >= std::min(count(), rendezvous_.max_nodes) || !tracker.is_healthy()) {
    last_call_ = kNever;
    return;
  }
  if (last_call_ == kNever) last_call_ = from_now(setting("cluster.last_call"));
  if (count() < rendezvous_.max_nodes && Clock::now() < last_call_) return;
  last_call_ = kNever;
  say(concat(peers_.back().name(), " has joined; the ranks are asked to save and stop."));
  tracker.stop(SIGTERM, "", false);
}

void Coordinator::finish_attempt(const AttemptResult& result) {
  using enum AttemptResult::Next;
  progress_.is_running = false;
  ++progress_.ended_attempts;
  for (Peer& peer : peers_) {
    if (!peer.was_told_to_exit)
      peer.connection.send(Message("say").set("text", result.report).set("code", result.exit_code));
  }
  if (result.next == kEnd || (result.next == kRestart && progress_.restarts >= max_restarts())) {
    end(result.exit_message, result.exit_code);
    return;
  }
  if (result.was_asked_too_late) {
    end(kRestartSkipped, kExitPreempted);
    return;
  }
  for (Peer& peer : peers_) {
    if (peer.is_leaving && !peer.is_coordinator)
      peer.tell_to_exit(result.exit_message, result.exit_code);
  }
  std::erase_if(peers_, [](const Peer& peer) { return peer.was_told_to_exit; });
  last_exit_code_ = result.exit_code;
  Seconds delay{0};
  if (result.next == kRestart) {
    quick_failures_ = Clock::now() - started_at_ < kQuickFailure ? quick_failures_ + 1 : 0;
    delay = restart_delay(quick_failures_);
    say(announce_restart(++progress_.restarts, max_restarts(), delay));
  }
  if (std::ranges::any_of(peers_, &Peer::is_leaving)) {
    hand_over(result.exit_message, result.exit_code);
    return;
  }
  record_progress();
  // A restart begins with the nodes that are here, and scales up later.
  begin_rendezvous({.delay = delay});
}

void Coordinator::record_progress() {
  if (election_) election_->write(progress_);
}

Instant Coordinator::close_deadline() const {
  return from_now(Seconds(rendezvous_.close_timeout.value_or(kRecordTimeout.count())));
}

void Coordinator::end(const std::string& report, int exit_code) {
  if (closing_) return;
  progress_.exit_code = exit_code;
  progress_.report = report;
  record_progress();
  const Instant deadline =
      exit_code == 0 ? from_now(setting("cluster.join_timeout")) : close_deadline();
  advance_closing(closing_.emplace(Closing{report, exit_code, true, deadline}));
}

void Coordinator::hand_over(const std::string& report, int exit_code) {
  const auto staying = std::ranges::count_if(peers_, [](const Peer& peer) {
    return !peer.is_coordinator && !peer.is_leaving && !peer.was_told_to_exit;
  });
  if (election_ == nullptr || staying == 0) {
    end(report, exit_code);
    return;
  }
  progress_.nodes = static_cast<int>(staying);
  election_->resign(progress_);
  closing_ = {report, exit_code, false, close_deadline()};
}

void Coordinator::abandon(const std::string& report, int exit_code) {
  if (closing_) return;
  if (election_) say(report);
  hand_over(election_ ? "" : report, exit_code);
}

void Coordinator::advance_closing(Closing& closing) {
  if (is_closed_ || (!is_recorded() && Clock::now() < closing.deadline)) return;
  is_closed_ = true;
  if (!is_recorded() && closing.exit_code == 0) {
    closing.exit_code = kExitFailure;
    closing.report = concat("every rank has finished, but ", election_->describe_etcd(),
                            " has not recorded that.\nAnother node may have taken the job over, ",
                            "so this is not a success.");
  }
  for (Peer& peer : peers_) {
    if (closing.ends_job || peer.is_coordinator) {
      peer.tell_to_exit(closing.report, closing.exit_code);
    } else if (!std::exchange(peer.was_told_to_exit, true)) {
      peer.connection.send(Message("elect"));
    }
  }
}

}  // namespace xlaunch
