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

void dismiss(Peer& peer, const std::string& report, int exit_code) {
  if (std::exchange(peer.is_dismissed, true)) return;
  peer.link.send(Message("exit").set("text", report).set("code", exit_code));
}

}  // namespace

Coordinator::Coordinator(const Job& job, Console& console, FileDescriptor own_node)
    : job_(job),
      rendezvous_(job.plan.rendezvous),
      console_(console),
      meeting_port_(HeldPort::exactly(rendezvous_.port)),
      door_(std::in_place, job, console) {
  peers_.push_back({Link(std::move(own_node)), Introduction::of(job), std::nullopt, true});
  peers_.front().link.trust({});
  begin_meeting(Seconds(0));
}

Seconds Coordinator::setting(std::string_view key) const {
  return Seconds(job_.plan.settings.number(key));
}

void Coordinator::prepare(Poller& poller) const {
  if (door_) door_->prepare(poller);
  for (const Peer& peer : peers_) peer.link.prepare(poller);
  if (has_ended_) return;
  if (round_) {
    round_->prepare(poller);
    poller.wake_at(last_call_);
  } else if (count() < rendezvous_.min_nodes) {
    poller.wake_at(std::min(give_up_at_, next_notice_));
  } else {
    poller.wake_at(last_call_ == kNever ? not_before_ : std::max(not_before_, last_call_));
  }
}

void Coordinator::advance(const Poller& poller) {
  for (Peer& peer : peers_) listen_to(peer, poller);
  std::erase_if(peers_, [&](const Peer& peer) {
    return peer.link.loss() || (peer.is_dismissed && !has_ended_);
  });
  if (door_) admit_all(*door_, poller);
  const bool is_suspended = share_suspension();
  if (has_ended_) {
    door_.reset();
  } else if (round_) {
    follow(*round_, is_suspended);
  } else {
    hold_meeting();
  }
}

// The other nodes' ranks would only wait for the suspended ones, and their time-outs would run.
bool Coordinator::share_suspension() {
  const auto cause = std::ranges::find_if(peers_, [&](const Peer& peer) {
    return peer.is_suspended && !peer.is_dismissed && (peer.number || !round_);
  });
  const bool is_suspended = cause != peers_.end();
  for (Peer& peer : peers_) {
    if (std::exchange(peer.was_told_to_suspend, is_suspended) == is_suspended) continue;
    peer.link.send(is_suspended ? Message("suspend").set("node", cause->name())
                                : Message("resume"));
  }
  return is_suspended;
}

void Coordinator::follow(Round& round, bool is_suspended) {
  if (!is_suspended) consider_growing(round);
  round.advance();
  if (round.is_over()) conclude(judge_attempt(round.record(), rendezvous_.is_elastic()));
}

void Coordinator::admit_all(Door& door, const Poller& poller) {
  for (Door::Arrival& arrival : door.advance(poller)) admit(door, std::move(arrival));
}

void Coordinator::admit(Door& door, Door::Arrival arrival) {
  const Introduction& node = arrival.node;
  const bool is_taken =
      !rendezvous_.numbers_nodes && std::ranges::any_of(peers_, [&](const Peer& peer) {
        return peer.node.node_rank == node.node_rank;
      });
  const bool fits = rendezvous_.numbers_nodes || node.node_rank < rendezvous_.max_nodes;
  const std::string differences = node.differences_from(Introduction::of(job_));
  if (has_ended_) {
    door.turn_away(arrival.link, "the job has ended");
  } else if (is_taken) {
    door.turn_away(arrival.link, concat("the job already has a node ", node.node_rank,
                                        "; give each node its own --node-rank"));
  } else if (!differences.empty() || !fits) {
    const std::string reason = concat("the settings on ", node.host, " differ: ", differences,
                                      ". Give every node the same");
    if (fits && attempts_ == 0 && !rendezvous_.is_elastic()) {
      // The job cannot start without this node, so nobody is kept waiting.
      arrival.link.send(Message("refused").set("reason", reason));
      end(reason + '.', kExitUsage);
    } else {
      door.turn_away(arrival.link, reason);
    }
  } else {
    const Seconds timeout = setting("cluster.node_timeout");
    arrival.link.send(arrival.welcome);
    arrival.link.trust({timeout, timeout});
    if (count() >= rendezvous_.max_nodes) {
      arrival.link.send(Message("note").set("text", "the job is full; this node stands by."));
    }
    peers_.push_back({std::move(arrival.link), node});
  }
}

void Coordinator::listen_to(Peer& peer, const Poller& poller) {
  peer.link.advance(poller);
  try {
    while (const auto message = peer.link.receive()) {
      if (peer.is_dismissed) continue;
      if (message->is("leaving")) {
        on_leaving(peer, *message);
      } else if (message->is("suspended") || message->is("resumed")) {
        peer.is_suspended = message->is("suspended");
      } else if (message->is("quit")) {
        on_loss(peer, concat(peer.name(), " gave up: ", message->text("text")),
                message->number("code", 1));
      } else if (round_ && peer.number) {
        round_->hear(*peer.number, *message, peer.link.clock_offset_ns());
      }
    }
  } catch (const ProtocolError& error) {
    peer.link.reject(error);
  }
  if (const auto& loss = peer.link.loss(); loss && !peer.is_dismissed) {
    on_loss(peer, concat(peer.name(), " was lost: ", *loss, '.'), kExitFailure);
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
  if (round_ && peer.number) {
    round_->stop(signal, why, is_needed);
  } else if (peer.is_coordinator || (is_needed && !round_ && attempts_ > 0)) {
    end(why, exit_code);
  } else {
    dismiss(peer, "", own_code);
  }
}

void Coordinator::on_loss(Peer& peer, const std::string& report, int exit_code) {
  peer.is_dismissed = true;
  if (round_ && peer.number) {
    round_->lose(*peer.number, report, exit_code);
  } else {
    say(report);
  }
}

void Coordinator::begin_meeting(Seconds pause) {
  round_.reset();
  for (Peer& peer : peers_) peer.number.reset();
  not_before_ = from_now(pause);
  give_up_at_ = from_now(pause + setting("cluster.join_timeout"));
  next_notice_ = from_now(kNoticeInterval);
  last_notice_.clear();
  last_call_ = kNever;
}

void Coordinator::hold_meeting() {
  const Instant now = Clock::now();
  if (count() >= rendezvous_.min_nodes) {
    // A job that has run goes on with the nodes that it has, and grows later.
    if (attempts_ > 0 || count() >= rendezvous_.max_nodes) {
      last_call_ = not_before_;
    } else if (last_call_ == kNever) {
      last_call_ = from_now(setting("cluster.last_call"));
    }
    if (now >= std::max(not_before_, last_call_)) start();
    return;
  }
  last_call_ = kNever;
  if (!door_) door_.emplace(job_, console_);
  const std::string missing = concat(name_missing(peers_, rendezvous_), " to join at ",
                                     name_endpoint(rendezvous_.address, rendezvous_.port));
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
    door_.reset();
  } else {
    store_port_ = HeldPort::any_free();  // while the last one is still held, so that it differs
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
  order.set("address", outward_address(nodes)).set("attempt", attempts_++);
  order.set("restarts", restarts_);
  int node_rank = 0;
  int first_rank = 0;
  for (Peer* peer : nodes) {
    peer->link.send(order.set("node_rank", node_rank++).set("first_rank", first_rank));
    first_rank += peer->node.processes;
  }
  started_at_ = Clock::now();
  last_call_ = kNever;
  round_.emplace(node_rank, world_size, job_.plan.settings, [this](const Message& message) {
    for (Peer& peer : peers_) {
      if (peer.number) peer.link.send(message);
    }
  });
}

void Coordinator::consider_growing(Round& round) {
  const auto working =
      std::ranges::count_if(peers_, [](const Peer& peer) { return !!peer.number; });
  if (working >= std::min(count(), rendezvous_.max_nodes) || !round.is_in_full_swing()) {
    last_call_ = kNever;
    return;
  }
  if (last_call_ == kNever) last_call_ = from_now(setting("cluster.last_call"));
  if (count() < rendezvous_.max_nodes && Clock::now() < last_call_) return;
  last_call_ = kNever;
  say(concat(peers_.back().name(), " has joined; the ranks are asked to save and stop."));
  round.stop(SIGTERM, "", false);
}

void Coordinator::conclude(const Verdict& verdict) {
  using enum Verdict::Next;
  const int max_restarts = job_.plan.workers.front().place.max_restarts;
  if (!verdict.report.empty()) say(verdict.report);
  if (verdict.next == kEnd || (verdict.next == kRestart && restarts_ == max_restarts)) {
    end(verdict.last_words, verdict.exit_code);
    return;
  }
  if (verdict.was_asked_too_late) {
    end(kRestartForgone, kExitPreempted);
    return;
  }
  for (Peer& peer : peers_) {
    if (peer.is_leaving) dismiss(peer, verdict.last_words, verdict.exit_code);
  }
  std::erase_if(peers_, [](const Peer& peer) { return peer.is_dismissed; });
  last_exit_code_ = verdict.exit_code;
  Seconds pause{0};
  if (verdict.next == kRestart) {
    quick_failures_ = Clock::now() - started_at_ < kQuickFailure ? quick_failures_ + 1 : 0;
    pause = restart_delay(quick_failures_);
    say(announce_restart(++restarts_, max_restarts, pause));
  }
  begin_meeting(pause);
  hold_meeting();
}

void Coordinator::say(const std::string& text) {
  for (Peer& peer : peers_) {
    if (!peer.is_dismissed) peer.link.send(Message("say").set("text", text));
  }
}

void Coordinator::end(const std::string& report, int exit_code) {
  has_ended_ = true;
  for (Peer& peer : peers_) dismiss(peer, report, exit_code);
}

}  // namespace xlaunch
