#include "apps/launch/nodes/listener.h"

#include "apps/common/net/network.h"
#include "lib/base/text.h"

namespace xlaunch {
namespace {

// Beyond the job's own nodes. The oldest is dropped for a new one; a launcher would reconnect.
constexpr std::size_t kMostPending = 256;
constexpr int kMostAcceptsAtOnce = 64;
constexpr int kMostRefusalsShown = 10;
constexpr Seconds kAcceptRetryDelay{0.1};

}  // namespace

Listener::Listener(const Job& job, const Rendezvous& rendezvous, Console& console)
    : job_(job),
      console_(console),
      socket_(listen_for_nodes(rendezvous.address, rendezvous.port)) {}

void Listener::prepare(Poller& poller) const {
  if (Clock::now() >= resumes_at_) {
    poller.watch(socket_.get());
  } else {
    poller.wake_at(resumes_at_);
  }
  for (const Pending& pending : pending_) pending.connection.prepare(poller);
}

std::vector<Listener::JoinRequest> Listener::advance(const Poller& poller) {
  std::vector<JoinRequest> requests;
  for (auto pending = pending_.begin(); pending != pending_.end();) {
    pending->connection.advance(poller);
    const std::optional<Message> hello = pending->connection.receive();
    const bool is_done = hello || pending->connection.close_reason();
    if (hello) {
      if (auto request = authenticate(*pending, *hello)) requests.push_back(std::move(*request));
    }
    pending = is_done ? pending_.erase(pending) : std::next(pending);
  }
  if (poller.is_ready(socket_.get())) accept_all();
  return requests;
}

// The coordinator sends first, so a launcher that reaches rank 0's store sends it nothing.
void Listener::accept_all() {
  for (int count = 0; count < kMostAcceptsAtOnce; ++count) {
    FileDescriptor socket = accept_from(socket_);
    if (!socket.is_open()) {
      if (errno != EAGAIN) resumes_at_ = from_now(kAcceptRetryDelay);
      return;
    }
    if (pending_.size() >= kMostPending + job_.plan.rendezvous.max_nodes) {
      pending_.pop_front();
    }
    Pending& pending = pending_.emplace_back(Connection(std::move(socket)), random_token());
    pending.connection.send(
        Message("challenge").set("protocol", kProtocolVersion).set("challenge", pending.challenge));
  }
}

std::optional<Listener::JoinRequest> Listener::authenticate(Pending& pending,
                                                            const Message& hello) {
  try {
    Proof proof{job_.secret, "node", pending.challenge, hello.text("challenge")};
    if (hello.text("job") != job_.plan.rendezvous.job_id) {
      refuse(pending.connection,
             concat("the port belongs to another job than ", quote(hello.text("job")),
                    "; give all nodes of a job one --rdzv-id, and each job its own port"));
    } else if (!proof.matches(hello.text("proof"))) {
      refuse(pending.connection, concat("the job's secret differs; give all nodes of a job one ",
                                        kSecretVariable, ", and each job its own port"));
    } else {
      proof.side = "coordinator";
      NodeInfo node = NodeInfo::read(hello);
      return JoinRequest{std::move(pending.connection), std::move(node),
                         Message("welcome").set("proof", proof.text()).set("host", job_.host)};
    }
  } catch (const ProtocolError& error) {
    pending.connection.reject(error);
  }
  return std::nullopt;
}

void Listener::refuse(Connection& connection, const std::string& reason) {
  if (++refusals_ <= kMostRefusalsShown) {
    console_.say(
        concat("refused a launcher at ", peer_address(connection.socket()), ": ", reason, '.'));
  }
  connection.send(Message("refused").set("reason", reason));
}

}  // namespace xlaunch
