#include "apps/launch/nodes/listener.h"

#include "apps/common/net/network.h"
#include "apps/common/net/secret.h"
#include "lib/base/text.h"

namespace xlaunch {
namespace {

// Beyond the job's own nodes. The oldest makes room; if it was a launcher, it calls again.
constexpr std::size_t kMostStrangers = 256;
constexpr int kMostAcceptsAtOnce = 64;
constexpr int kMostRefusalsShown = 10;
constexpr Seconds kPauseAfterFailure{0.1};

}  // namespace

Door::Door(const Job& job, Console& console)
    : job_(job),
      console_(console),
      listener_(listen_as(job.plan.rendezvous.address, job.plan.rendezvous.port)) {}

void Door::prepare(Poller& poller) const {
  if (Clock::now() >= resumes_at_) {
    poller.watch(listener_.get());
  } else {
    poller.wake_at(resumes_at_);
  }
  for (const Stranger& stranger : strangers_) stranger.link.prepare(poller);
}

std::vector<Door::Arrival> Door::advance(const Poller& poller) {
  std::vector<Arrival> arrivals;
  for (auto stranger = strangers_.begin(); stranger != strangers_.end();) {
    stranger->link.advance(poller);
    const std::optional<Message> hello = stranger->link.receive();
    const bool is_settled = hello || stranger->link.loss();
    if (hello) {
      if (auto arrival = examine(*stranger, *hello)) arrivals.push_back(std::move(*arrival));
    }
    stranger = is_settled ? strangers_.erase(stranger) : std::next(stranger);
  }
  if (poller.is_ready(listener_.get())) accept_all();
  return arrivals;
}

// We speak first, so that a launcher which reaches rank 0's store instead sends it nothing.
void Door::accept_all() {
  for (int count = 0; count < kMostAcceptsAtOnce; ++count) {
    FileDescriptor socket = accept_from(listener_);
    if (!socket.is_open()) {
      if (errno != EAGAIN) resumes_at_ = from_now(kPauseAfterFailure);
      return;
    }
    if (strangers_.size() >= kMostStrangers + job_.plan.rendezvous.max_nodes) {
      strangers_.pop_front();
    }
    Stranger& stranger = strangers_.emplace_back(Link(std::move(socket)), random_token());
    stranger.link.send(Message("challenge")
                           .set("protocol", kProtocolVersion)
                           .set("challenge", stranger.challenge));
  }
}

std::optional<Door::Arrival> Door::examine(Stranger& stranger, const Message& hello) {
  try {
    Proof proof{job_.secret, "node", stranger.challenge, hello.text("challenge")};
    if (hello.text("job") != job_.plan.rendezvous.job_id) {
      turn_away(stranger.link,
                concat("the port belongs to another job than ", quote(hello.text("job")),
                       "; give all nodes of a job one --rdzv-id, and each job its own port"));
    } else if (!proof.matches(hello.text("proof"))) {
      turn_away(stranger.link, concat("the job's secret differs; give all nodes of a job one ",
                                      kSecretVariable, ", and each job its own port"));
    } else {
      proof.side = "coordinator";
      Introduction node = Introduction::read(hello);
      return Arrival{std::move(stranger.link), std::move(node),
                     Message("welcome").set("proof", proof.text()).set("host", job_.host)};
    }
  } catch (const ProtocolError& error) {
    stranger.link.reject(error);
  }
  return std::nullopt;
}

void Door::turn_away(Link& link, const std::string& reason) {
  if (++refusals_ <= kMostRefusalsShown) {
    console_.say(concat("refused a launcher at ", peer_address(link.socket()), ": ", reason, '.'));
  }
  link.send(Message("refused").set("reason", reason));
}

}  // namespace xlaunch
