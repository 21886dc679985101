// The part of Coordinator that deals with launchers that come and go.
#include <algorithm>

#include "apps/launch/nodes/coordinator.h"
#include "lib/base/error.h"
#include "lib/base/signals.h"
#include "lib/base/text.h"

namespace xlaunch {

void Coordinator::admit_all(Listener& listener, const Poller& poller) {
  for (Listener::JoinRequest& request : listener.advance(poller))
    admit(listener, std::move(request));
}

void Coordinator::admit(Listener& listener, Listener::JoinRequest request) {
  if (closing_) {
    // With etcd, the launcher learns there what has become of the job.
    if (!election_) listener.refuse(request.connection, "the job has ended");
    return;
  }
  const NodeInfo& node = request.node;
  const bool is_taken =
      !rendezvous_.is_dynamic && std::ranges::any_of(peers_, [&](const Peer& peer) {
        return peer.node.node_rank == node.node_rank;
      });
  const bool fits = rendezvous_.is_dynamic || node.node_rank < rendezvous_.max_nodes;
  const std::string differences = node.differences_from(NodeInfo::of(job_));
  if (is_taken) {
    listener.refuse(request.connection, concat("the job already has a node ", node.node_rank,
                                               "; give each node its own --node-rank"));
  } else if (!differences.empty() || !fits) {
    const std::string reason = concat("the settings on ", node.host, " differ: ", differences,
                                      ". Give every node the same");
    if (fits && progress_.ended_attempts == 0 && !tracker_ && !rendezvous_.is_elastic()) {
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
  const bool is_needed = (peer.is_coordinator && election_ == nullptr) || !rendezvous_.is_elastic();
  const int own_code = signal == SIGUSR1 ? kExitPreempted : exit_code_of_signal(signal);
  const int exit_code = signal == SIGUSR1 ? own_code : last_exit_code_.value_or(own_code);
  if (closing_) {
    closing_->deadline = std::min(closing_->deadline, close_deadline());
  } else if (tracker_ && peer.number) {
    tracker_->stop(signal, why, is_needed);
  } else if (is_needed && !tracker_ && progress_.ended_attempts > 0) {
    end(why, exit_code);
  } else if (peer.is_coordinator) {
    hand_over(why, exit_code);
  } else {
    peer.tell_to_exit("", own_code);
  }
}

void Coordinator::on_peer_lost(Peer& peer, const std::string& report, int exit_code) {
  peer.was_told_to_exit = true;
  if (closing_) return;
  if (tracker_ && peer.number) {
    tracker_->on_node_lost(*peer.number, report, exit_code);
  } else {
    say(report);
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

void Coordinator::say(const std::string& text) {
  for (Peer& peer : peers_) {
    if (!peer.was_told_to_exit) peer.connection.send(Message("say").set("text", text));
  }
}

}  // namespace xlaunch
