#include "apps/launch/nodes/coordinator.h"

#include <algorithm>

#include "apps/common/net/network.h"
#include "apps/common/process/signals.h"
#include "apps/launch/supervise/supervisor.h"
#include "lib/base/error.h"
#include "lib/base/text.h"

namespace xlaunch {
namespace {

constexpr Seconds kNoticeInterval{2};
constexpr Seconds kRepeatInterval{30};

void tell_to_exit(Peer& peer, const std::string& report, int exit_code) {
  if (std::exchange(peer.was_told_to_exit, true)) return;
  peer.connection.send(Message("exit").set("text", report).set("code", exit_code));
}

}  // namespace

Coordinator::Coordinator(const Job& job, Console& console, FileDescriptor own_node)
    : job_(job),
      rendezvous_(job.plan.rendezvous),
      console_(console),
      rendezvous_port_(ReservedPort::exactly(rendezvous_.port)),
      listener_(std::in_place, job, console) {
  peers_.push_back({Connection(std::move(own_node)), NodeInfo::of(job), std::nullopt, true});
  peers_.front().connection.trust({});
  begin_rendezvous(Seconds(0));
}

Seconds Coordinator::setting(std::string_view key) const {
  return Seconds(job_.plan.settings.number(key));
}

void Coordinator::prepare(Poller& poller) const {
  if (listener_) listener_->prepare(poller);
  for (const Peer& peer : peers_) peer.connection.prepare(poller);
  if (has_ended_) return;
  if (tracker_) {
    tracker_->prepare(poller);
    poller.wake_at(last_call_);
  } else if (count() < rendezvous_.min_nodes) {
    poller.wake_at(std::min(give_up_at_, next_notice_));
  } else {
    poller.wake_at(last_call_ == kNever ? not_before_ : std::max(not_before_, last_call_));
  }
}

void Coordinator::advance(const Poller& poller) {
  for (Peer& peer : peers_) receive_from(peer, poller);
  std::erase_if(peers_, [&](const Peer& peer) {
    return peer.connection.close_reason() || (peer.was_told_to_exit && !has_ended_);
  });
  if (listener_) admit_all(*listener_, poller);
  const bool is_suspended = broadcast_suspension();
  if (has_ended_) {
    listener_.reset();
  } else if (tracker_) {
    advance_attempt(*tracker_, is_suspended);
  } else {
    advance_rendezvous();
  }
}

// Otherwise the other nodes' ranks would wait for the suspended ones, and time out.
bool Coordinator::broadcast_suspension() {
  const auto cause = std::ranges::find_if(peers_, [&](const Peer& peer) {
    return peer.is_suspended && !peer.was_told_to_exit && (peer.number || !tracker_);
  });
  const bool is_suspended = cause != peers_.end();
  for (Peer& peer : peers_) {
    if (std::exchange(peer.was_told_to_suspend, is_suspended) == is_suspended) continue;
    peer.connection.send(is_suspended ? Message("suspend").set("node", cause->name())
                                      : Message("resume"));
  }
  return is_suspended;
}

void Coordinator::advance_attempt(AttemptTracker& tracker, bool is_suspended) {
  if (!is_suspended) consider_scaling_up(tracker);
  tracker.advance();
  if (tracker.is_over())
    finish_attempt(evaluate_attempt(tracker.record(), rendezvous_.is_elastic()));
}

void Coordinator::admit_all(Listener& listener, const Poller& poller) {
  for (Listener::JoinRequest& request : listener.advance(poller))
    admit(listener, std::move(request));
}

void Coordinator::admit(Listener& listener, Listener::JoinRequest request) {
  const NodeInfo& node = request.node;
  const bool is_taken =
      !rendezvous_.is_dynamic && std::ranges::any_of(peers_, [&](const Peer& peer) {
        return peer.node.node_rank == node.node_rank;
      });
  const bool fits = rendezvous_.is_dynamic || node.node_rank < rendezvous_.max_nodes;
  const std::string differences = node.differences_from(NodeInfo::of(job_));
  if (has_ended_) {
    listener.refuse(request.connection, "the job has ended");
  } else if (is_taken) {
    listener.refuse(request.connection, concat("the job already has a node ", node.node_rank,
                                               "; give each node its own --node-rank"));
  } else if (!differences.empty() || !fits) {
    const std::string reason = concat("the settings on ", node.host, " differ: ", differences,
                                      ". Give every node the same");
    if (fits && attempts_ == 0 && !rendezvous_.is_elastic()) {
      // The job cannot start without this node, so fail now.
      request.connection.send(Message("refused").set("reason", reason));
      end(reason + '.', kExitUsage);
    } else {
      listener.refuse(request.connection, reason);
    }
  } else {
    const Seconds timeout = setting("cluster.node_timeout");
    request.connection.send(request.welcome);
    request.connection.trust({timeout, timeout});
    if (count() >= rendezvous_.max_nodes) {
      request.connection.send(Message("note").set("text", "the job is full; this node stands by."));
    }
    peers_.push_back({std::move(request.connection), node});
  }
}

void Coordinator::receive_from(Peer& peer, const Poller& poller) {
  peer.connection.advance(poller);
  try {
    while (const auto message = peer.connection.receive()) {
      if (peer.was_told_to_exit) continue;
      if (message->is("leaving")) {
        on_leaving(peer, *message);
      } else if (message->is("suspended") || message->is("resumed")) {
        peer.is_suspended = message->is("suspended");
      } else if (message->is("quit")) {
        on_peer_lost(peer, concat(peer.name(), " gave up: ", message->text("text")),
                     message->number("code", 1));
      } else if (tracker_ && peer.number) {
        tracker_->on_message(*peer.number, *message, peer.connection.clock_offset_ns());
      }
    }
  } catch (const ProtocolError& error) {
    peer.connection.reject(error);
  }
  if (const auto& close_reason = peer.connection.close_reason();
      close_reason && !peer.was_told_to_exit) {
    on_peer_lost(peer, concat(peer.name(), " was lost: ", *close_reason, '.'), kExitFailure);
  }
}

void Coordinator::on_leaving(Peer& peer, const Message& message) {
  const int signal = message.number("signal", 1, NSIG - 1);
  peer.is_leaving = true;
  const std::string why =
      peer.name() + (message.has("error") ? " is stopping on an error of its launcher."
                                          : concat(" got ", signal_name(signal), '.'));
  const bool is_needed = peer.is_coordinator || !rendezvous_.is_elastic();
  const int own_code = signal == SIGUSR1 ? kExitPreempted : exit_code_of_signal(signal);
  const int exit_code = signal == SIGUSR1 ? own_code : last_exit_code_.value_or(own_code);
  if (tracker_ && peer.number) {
    tracker_->stop(signal, why, is_needed);
  } else if (peer.is_coordinator || (is_needed && !tracker_ && attempts_ > 0)) {
    end(why, exit_code);
  } else {
    tell_to_exit(peer, "", own_code);
  }
}

void Coordinator::on_peer_lost(Peer& peer, const std::string& report, int exit_code) {
  peer.was_told_to_exit = true;
  if (tracker_ && peer.number) {
    tracker_->on_node_lost(*peer.number, report, exit_code);
  } else {
    say(report);
  }
}

void Coordinator::begin_rendezvous(Seconds delay) {
  tracker_.reset();
  for (Peer& peer : peers_) peer.number.reset();
  not_before_ = from_now(delay);
  give_up_at_ = from_now(delay + setting("cluster.join_timeout"));
  next_notice_ = from_now(kNoticeInterval);
  last_notice_.clear();
  last_call_ = kNever;
}

void Coordinator::advance_rendezvous() {
  const Instant now = Clock::now();
  if (count() >= rendezvous_.min_nodes) {
    // A restart begins with the nodes that are here, and scales up later.
    if (attempts_ > 0 || count() >= rendezvous_.max_nodes) {
      last_call_ = not_before_;
    } else if (last_call_ == kNever) {
      last_call_ = from_now(setting("cluster.last_call"));
    }
    if (now >= std::max(not_before_, last_call_)) start();
    return;
  }
  last_call_ = kNever;
  if (!listener_) listener_.emplace(job_, console_);
  const std::string missing = concat(name_missing(peers_, rendezvous_), " to join at ",
                                     format_endpoint(rendezvous_.address, rendezvous_.port));
  if (now >= give_up_at_) {
    end(concat("gave up waiting for ", missing, " after ", setting("cluster.join_timeout").count(),
               " s.\nCheck that every launcher runs and can reach that port, or raise "
               "--join-timeout."),
        kExitFailure);
  } else if (now >= next_notice_) {
    next_notice_ = from_now(kNoticeInterval);
    if (std::exchange(last_notice_, missing) == missing && now < repeat_notice_at_) return;
    repeat_notice_at_ = from_now(kRepeatInterval);
    say(concat("waiting for ", missing, '.'));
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
  Message start_message("start");
  start_message.set("nodes", std::ssize(nodes)).set("world_size", world_size).set("port", port);
  start_message.set("address", external_address(nodes)).set("attempt", attempts_++);
  start_message.set("restarts", restarts_);
  int node_rank = 0;
  int first_rank = 0;
  for (Peer* peer : nodes) {
    peer->connection.send(
        start_message.set("node_rank", node_rank++).set("first_rank", first_rank));
    first_rank += peer->node.processes;
  }
  started_at_ = Clock::now();
  last_call_ = kNever;
  tracker_.emplace(node_rank, world_size, job_.plan.settings, [this](const Message& message) {
    for (Peer& peer : peers_) {
      if (peer.number) peer.connection.send(message);
    }
  });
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
  const int max_restarts = job_.plan.workers.front().place.max_restarts;
  if (!result.report.empty()) say(result.report);
  if (result.next == kEnd || (result.next == kRestart && restarts_ == max_restarts)) {
    end(result.exit_message, result.exit_code);
    return;
  }
  if (result.was_asked_too_late) {
    end(kRestartSkipped, kExitPreempted);
    return;
  }
  for (Peer& peer : peers_) {
    if (peer.is_leaving) tell_to_exit(peer, result.exit_message, result.exit_code);
  }
  std::erase_if(peers_, [](const Peer& peer) { return peer.was_told_to_exit; });
  last_exit_code_ = result.exit_code;
  Seconds delay{0};
  if (result.next == kRestart) {
    quick_failures_ = Clock::now() - started_at_ < kQuickFailure ? quick_failures_ + 1 : 0;
    delay = restart_delay(quick_failures_);
    say(announce_restart(++restarts_, max_restarts, delay));
  }
  begin_rendezvous(delay);
  advance_rendezvous();
}

void Coordinator::say(const std::string& text) {
  for (Peer& peer : peers_) {
    if (!peer.was_told_to_exit) peer.connection.send(Message("say").set("text", text));
  }
}

void Coordinator::end(const std::string& report, int exit_code) {
  has_ended_ = true;
  for (Peer& peer : peers_) tell_to_exit(peer, report, exit_code);
}

}  // namespace xlaunch
