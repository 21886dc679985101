#include "apps/launch/nodes/rendezvous_round.h"

#include <algorithm>

#include "apps/common/net/network.h"
#include "lib/base/text.h"

namespace xlaunch {
namespace {

constexpr Seconds kNoticeInterval{2};
constexpr Seconds kRepeatInterval{30};

}  // namespace

RendezvousRound::RendezvousRound(const Rendezvous& rendezvous, const Terms& terms,
                                 Seconds join_timeout)
    : rendezvous_(rendezvous),
      terms_(terms),
      join_timeout_(join_timeout),
      not_before_(from_now(terms.delay)),
      give_up_at_(from_now(terms.delay + join_timeout)),
      next_notice_(from_now(kNoticeInterval)) {}

RendezvousRound::Status RendezvousRound::advance(const PeerList& peers) {
  if (std::ssize(peers) < rendezvous_.min_nodes) {
    last_call_ = kNever;
    Status status = await_minimum(peers);
    next_check_ = std::min(give_up_at_, next_notice_);
    return status;
  }
  if (std::ssize(peers) >= terms_.wanted) {
    last_call_ = not_before_;
  } else if (last_call_ == kNever) {
    last_call_ = from_now(terms_.last_call);
  }
  const Instant start = std::max(not_before_, last_call_);
  const bool is_complete = Clock::now() >= start;
  next_check_ = is_complete ? kNever : start;
  return {.is_complete = is_complete};
}

RendezvousRound::Status RendezvousRound::await_minimum(const PeerList& peers) {
  const Instant now = Clock::now();
  const std::string missing = concat(name_missing(peers, rendezvous_), " to join at ",
                                     format_endpoint(rendezvous_.address, rendezvous_.port));
  if (now >= give_up_at_) {
    return {.has_timed_out = true,
            .text = concat("gave up waiting for ", missing, " after ", join_timeout_.count(),
                           " s.\nCheck that every launcher runs and can reach that port, or raise "
                           "--join-timeout.")};
  }
  if (now < next_notice_) return {};
  next_notice_ = from_now(kNoticeInterval);
  if (std::exchange(last_notice_, missing) == missing && now < repeat_notice_at_) return {};
  repeat_notice_at_ = from_now(kRepeatInterval);
  return {.text = concat("waiting for ", missing, '.')};
}

}  // namespace xlaunch
