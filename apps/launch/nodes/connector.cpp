#include "apps/launch/nodes/connector.h"

#include <algorithm>

#include "apps/common/net/network.h"
#include "apps/launch/nodes/handshake.h"
#include "lib/base/error.h"
#include "lib/base/text.h"

namespace xlaunch {
namespace {

constexpr Seconds kFirstNotice{2};
constexpr Seconds kRetryNoticeInterval{30};
constexpr Seconds kShortestRetryDelay{0.02};
constexpr Seconds kLongestRetryDelay{1};

}  // namespace

Connector::Connector(const Job& job, std::string host, int port, Console& console)
    : job_(job),
      console_(console),
      host_(std::move(host)),
      port_(port),
      endpoint_(format_endpoint(host_, port)),
      deadline_(from_now(Seconds(job.plan.settings.number("cluster.join_timeout")))),
      next_notice_(from_now(kFirstNotice)) {}

void Connector::prepare(Poller& poller) const {
  poller.wake_at(std::min(deadline_, next_notice_));
  if (connection_) {
    connection_->prepare(poller);
  } else {
    poller.wake_at(next_try_);
  }
}

std::optional<Connector::Admission> Connector::advance(const Poller& poller) {
  if (connection_) {
    Connection& connection = *connection_;
    connection.advance(poller);
    try {
      while (const auto message = connection.receive()) {
        if (handshake(connection, *message))
          return Admission{std::move(connection), message->text("host")};
      }
    } catch (const ProtocolError& error) {
      connection.reject(error);
    }
    if (const auto close_reason = connection.close_reason())
      disconnect(concat(address_, ": ", *close_reason));
  } else if (Clock::now() >= next_try_) {
    connect();
  }
  if (Clock::now() >= deadline_) {
    throw std::runtime_error(concat(
        "node 0 did not answer at ", endpoint_, " within ",
        job_.plan.settings.text("cluster.join_timeout"), " s (", last_error_, listen_error_,
        ").\nCheck that its launcher runs and that this address and port lead to it, or raise "
        "--join-timeout.",
        job_.plan.rendezvous.uses_etcd ? " Each node's --local-addr chooses its address." : ""));
  }
  if (Clock::now() >= next_notice_) {
    next_notice_ = from_now(kRetryNoticeInterval);
    console_.say(
        concat("waiting for node 0 at ", endpoint_, " (", last_error_, listen_error_, ")."));
  }
  return std::nullopt;
}

bool Connector::is_port_closed() const { return last_error_.ends_with(error_text(ECONNREFUSED)); }

// The name is looked up each time: under Kubernetes it appears only once its pod runs.
void Connector::connect() {
  const Resolved resolved = resolve(host_);
  if (resolved.addresses.empty()) {
    disconnect(resolved.error);
    return;
  }
  address_ = resolved.addresses[tries_++ % resolved.addresses.size()];
  FileDescriptor socket = begin_connecting(address_, port_);
  if (socket.is_open()) {
    connection_.emplace(std::move(socket));
  } else {
    const std::string why = error_text(errno);
    disconnect(concat(address_, ": ", why));
  }
}

void Connector::disconnect(const std::string& why) {
  last_error_ = why;
  connection_.reset();
  our_challenge_.clear();
  next_try_ = from_now(
      std::clamp<Seconds>((Clock::now() - began_) / 10, kShortestRetryDelay, kLongestRetryDelay));
}

bool Connector::handshake(Connection& connection, const Message& message) {
  if (our_challenge_.empty()) {
    if (message.number("protocol") != kProtocolVersion) {
      throw UsageError(concat("the launcher at ", endpoint_,
                              " is another version of xlaunch; install the same on every node"));
    }
    their_challenge_ = message.text("challenge");
    our_challenge_ = random_token();
    Message hello("hello");
    hello.set("job", job_.plan.rendezvous.job_id).set("challenge", our_challenge_);
    hello.set("proof", Proof{job_.secret, "node", their_challenge_, our_challenge_}.text());
    NodeInfo::of(job_).write(hello);
    connection.send(hello);
    return false;
  }
  if (message.is("refused")) {
    throw UsageError(
        concat("node 0 at ", endpoint_, " refused this node: ", message.text("reason"), '.'));
  }
  const Proof proof{job_.secret, "coordinator", their_challenge_, our_challenge_};
  if (!proof.matches(message.text("proof"))) {
    throw UsageError(concat("the launcher at ", endpoint_,
                            " does not know the job's secret; check the address and port"));
  }
  return true;
}

}  // namespace xlaunch
