// While the work runs, a thread on each rank exchanges heartbeats in a group of their own. So
// no collective waits for long, and a rank that dies or freezes is still noticed.
#include <c10/util/ScopeExit.h>

#include <future>

#include "runtime/comm/communicator.h"
#include "runtime/comm/error.h"
#include "runtime/comm/phase.h"

namespace xlaunch::detail {
namespace {

constexpr std::chrono::milliseconds kInterval{50};

enum WorkState : std::uint8_t { kDone, kWorking, kFailed };

void send_heartbeats(const Communicator& ranks, std::future<WorkState> outcome,
                     std::atomic<std::int64_t>& rounds) {
  WorkState own = kWorking;
  while (true) {
    if (own == kWorking && outcome.wait_for(kInterval) == std::future_status::ready)
      own = outcome.get();
    const RankValues gathered = ranks.agree("long work", {static_cast<double>(own)});
    ++rounds;
    if (gathered.max(0) == static_cast<double>(kDone) || own == kFailed) return;
    if (gathered.max(0) == static_cast<double>(kFailed))
      throw PeerError("another rank failed in its long work");
  }
}

}  // namespace

void Communicator::long_work(const std::function<void()>& work) {
  agree("long work");
  // Taken while it is in use, so that long work inside this one makes a group of its own.
  const auto group = heartbeat_ ? std::exchange(heartbeat_, nullptr) : side_group();
  const auto give_back = c10::make_scope_exit([&] { heartbeat_ = group; });
  std::atomic<std::int64_t> rounds = 0;
  std::promise<WorkState> outcome;
  auto heartbeats = std::async(std::launch::async, send_heartbeats, std::cref(*group),
                               outcome.get_future(), std::ref(rounds));
  try {
    work();
  } catch (...) {
    outcome.set_value(kFailed);
    options_.status.wait_after_error("long work", [&] { heartbeats.wait(); });
    throw;
  }
  outcome.set_value(kDone);
  const PhaseScope waiting(Phase::kWaiting);
  // To the launcher, this rank has waited since the last heartbeat.
  options_.status.enter_collective("long work");
  for (std::int64_t seen = rounds; heartbeats.wait_for(kInterval) != std::future_status::ready;) {
    if (seen == rounds) continue;
    seen = rounds;
    options_.status.resume_collective("long work");
  }
  heartbeats.get();
  options_.status.leave_collective();
}

}  // namespace xlaunch::detail
