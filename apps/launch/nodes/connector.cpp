#include "apps/launch/nodes/connector.h"

#include <algorithm>

#include "apps/common/net/network.h"
#include "apps/common/net/secret.h"
#include "apps/launch/nodes/handshake.h"
#include "lib/base/error.h"
#include "lib/base/text.h"

namespace xlaunch {
namespace {

constexpr Seconds kFirstNotice{2};
constexpr Seconds kRedialNoticeInterval{30};
constexpr Seconds kShortestPause{0.02};
constexpr Seconds kLongestPause{1};

}  // namespace

Dialer::Dialer(const Job& job, Console& console)
    : job_(job),
      console_(console),
      endpoint_(name_endpoint(job.plan.rendezvous.address, job.plan.rendezvous.port)),
      deadline_(from_now(Seconds(job.plan.settings.number("cluster.join_timeout")))),
      next_notice_(from_now(kFirstNotice)) {}

void Dialer::prepare(Poller& poller) const {
  poller.wake_at(std::min(deadline_, next_notice_));
  if (link_) {
    link_->prepare(poller);
  } else {
    poller.wake_at(next_call_);
  }
}

std::optional<Dialer::Admission> Dialer::advance(const Poller& poller) {
  if (link_) {
    Link& link = *link_;
    link.advance(poller);
    try {
      while (const auto message = link.receive()) {
        if (answer(link, *message)) return Admission{std::move(link), message->text("host")};
      }
    } catch (const ProtocolError& error) {
      link.reject(error);
    }
    if (const auto loss = link.loss()) hang_up(concat(called_, ": ", *loss));
  } else if (Clock::now() >= next_call_) {
    call();
  }
  if (Clock::now() >= deadline_) {
    throw std::runtime_error(concat(
        "node 0 did not answer at ", endpoint_, " within ",
        job_.plan.settings.text("cluster.join_timeout"), " s (", obstacle_, own_obstacle_,
        ").\nCheck that its launcher runs and that this address and port lead to it, or raise "
        "--join-timeout."));
  }
  if (Clock::now() >= next_notice_) {
    next_notice_ = from_now(kRedialNoticeInterval);
    console_.say(concat("waiting for node 0 at ", endpoint_, " (", obstacle_, own_obstacle_, ")."));
  }
  return std::nullopt;
}

// The name is looked up each time: under Kubernetes it appears only once its pod runs.
void Dialer::call() {
  const Resolved resolved = resolve(job_.plan.rendezvous.address);
  if (resolved.addresses.empty()) {
    hang_up(resolved.error);
    return;
  }
  called_ = resolved.addresses[calls_++ % resolved.addresses.size()];
  FileDescriptor socket = begin_connecting(called_, job_.plan.rendezvous.port);
  if (socket.is_open()) {
    link_.emplace(std::move(socket));
  } else {
    const std::string why = error_text(errno);
    hang_up(concat(called_, ": ", why));
  }
}

void Dialer::hang_up(const std::string& why) {
  obstacle_ = why;
  link_.reset();
  our_challenge_.clear();
  next_call_ =
      from_now(std::clamp<Seconds>((Clock::now() - began_) / 10, kShortestPause, kLongestPause));
}

bool Dialer::answer(Link& link, const Message& message) {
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
    Introduction::of(job_).write(hello);
    link.send(hello);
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
