// While the work runs, a thread on each rank keeps meeting the others in a group of their own. So
// no collective waits for long, and a rank that dies or freezes is still noticed.
#include <future>

#include "lib/text.h"
#include "runtime/comm/communicator.h"
#include "runtime/comm/error.h"

namespace xlaunch::detail {
namespace {

enum Progress : std::uint8_t { kDone, kWorking, kFailed };

void keep_meeting(const Communicator& ranks, std::future<Progress> outcome) {
  Progress own = kWorking;
  while (true) {
    if (own == kWorking &&
        outcome.wait_for(std::chrono::milliseconds(50)) == std::future_status::ready)
      own = outcome.get();
    const Tally tally = ranks.agree("long work", {static_cast<double>(own)});
    if (tally.max(0) == static_cast<double>(kDone) || own == kFailed) return;
    if (tally.max(0) == static_cast<double>(kFailed))
      throw PeerError("another rank failed in its long work");
  }
}

}  // namespace

void Communicator::long_work(const std::function<void()>& work) {
  agree("long work");
  if (!heartbeat_) {
    Meeting meeting = meeting_;
    meeting.store = with_prefix("heartbeat", meeting_.store);
    Wiring wiring = wiring_;
    wiring.device = c10::kCPU;
    wiring.backend = control_.name();
    wiring.status = StatusPage::attach("");  // the page has one writer, which is the work
    heartbeat_ = connect(meeting, wiring);
  }
  std::promise<Progress> outcome;
  auto meetings =
      std::async(std::launch::async, keep_meeting, std::cref(*heartbeat_), outcome.get_future());
  try {
    work();
  } catch (...) {
    outcome.set_value(kFailed);
    throw;
  }
  outcome.set_value(kDone);
  meetings.get();
}

}  // namespace xlaunch::detail
