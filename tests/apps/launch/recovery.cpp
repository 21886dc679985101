#include <doctest/doctest.h>

#include <array>
#include <thread>

#include "apps/launch/supervise/hang.h"
#include "apps/launch/supervise/hang_report.h"
#include "apps/launch/supervise/straggler.h"
#include "tests/unit/scratch_folder.h"

namespace xlaunch {
namespace {

using Finding = HangDetector::Finding;

RankOutcome waiting(int rank, const char* name = "all_reduce", std::int64_t number = 812) {
  return {
      .rank = rank,
      .pid = 70 + rank,
      .status = {.attached = true, .step = 203, .collectives_entered = number, .waiting_in = name},
      .state = ProcessState::kSleeping,
      .host = "h"};
}

RankOutcome finished(int rank, std::int64_t entered) {
  RankOutcome outcome = waiting(rank, "", entered);
  outcome.has_ended = true;
  return outcome;
}

/// `shares(second)` gives the part of that second for which each rank waited.
template <typename Shares>
std::optional<Straggler> detect_in_run(int seconds, Shares shares) {
  StragglerDetector detector;
  std::vector ranks = {waiting(0), waiting(1), waiting(2)};
  for (int second = 0; second <= seconds; ++second) {
    for (RankOutcome& rank : ranks) {
      ++rank.status.step;
      rank.status.waited_ns += static_cast<std::int64_t>(1e9 * shares(second)[rank.rank]);
    }
    detector.update(ranks, Instant(std::chrono::seconds(second)));
  }
  return detector.result();
}

TEST_CASE("the status page numbers collectives, times waits and carries the abort request") {
  StatusPage launcher = StatusPage::create();
  StatusPage rank = StatusPage::attach(launcher.path());
  rank.enter_collective("all_reduce");
  std::this_thread::sleep_for(std::chrono::milliseconds(1));
  rank.leave_collective();
  const RankStatus between = launcher.read();
  CHECK(between.waiting_in.empty());
  CHECK(between.waited_ns > 0);
  rank.leave_collective();
  CHECK(launcher.read().waited_ns == between.waited_ns);

  rank.resume_collective("all_reduce");
  CHECK(launcher.read().waiting_in == "all_reduce");
  CHECK(launcher.read().collectives_entered == 1);

  CHECK_FALSE(rank.abort_requested());
  launcher.request_abort();
  CHECK(rank.abort_requested());
}

TEST_CASE("each stall gets one warning, and only one unbroken wait is a hang") {
  HangDetector detector(Seconds(2), Seconds(5));
  std::vector ranks = {waiting(0), waiting(1, "", 811)};
  for (int stall = 0; stall < 2; ++stall) {
    ++ranks[0].status.wait_began_ns;
    CHECK(detector.update(ranks, Seconds(9)) == Finding::kNothing);
    CHECK(detector.update(ranks, Seconds(2)) == Finding::kSlow);
    CHECK(detector.update(ranks, Seconds(2)) == Finding::kNothing);
  }
  CHECK(detector.update(ranks, Seconds(1)) == Finding::kHung);
}

TEST_CASE("a rank that finished is blamed only for a collective that needs it") {
  CHECK(exited_before_wait({waiting(0), finished(1, 811)}) == std::vector{1});
  CHECK(exited_before_wait({waiting(0), finished(1, 812)}).empty());
  CHECK(exited_before_wait({waiting(0, "receive"), finished(1, 811), waiting(2, "send")}).empty());
  CHECK(exited_before_wait({waiting(0), finished(1, 811), waiting(2, "")}).empty());

  RankOutcome victim = waiting(0);
  victim.status.failure = {.caused_by_peer = true};
  CHECK(exited_before_failure({victim, finished(1, 811)}, false) == std::vector{1});
  CHECK(exited_before_failure({victim, finished(1, 812)}, false).empty());
  CHECK(exited_before_failure({victim, finished(1, 812)}, true) == std::vector{1});
  RankOutcome thrower = waiting(2, "");
  thrower.status.failure = {.caused_by_peer = false};
  CHECK(exited_before_failure({victim, finished(1, 811), thrower}, true).empty());
}

TEST_CASE("a hang in which every rank waits") {
  std::vector ranks = {waiting(0), waiting(1), finished(2, 812)};
  CHECK(describe_hang(ranks) ==
        "ranks 0, 1 wait in all_reduce #812 at step 203; no rank is missing, so the backend or a "
        "device is stuck.");
  ranks[1].state = ProcessState::kInDiskWait;
  CHECK(describe_hang(ranks) ==
        "rank 0 waits in all_reduce #812 at step 203; rank 1 (h, pid 71) is in disk wait inside "
        "all_reduce #812 at step 203.");
  CHECK(describe_hang({waiting(0), waiting(1, "barrier")}) ==
        "rank 0 waits in all_reduce #812 at step 203; rank 1 waits in barrier #812 at step 203; "
        "every rank must join the same collectives in the same order.");
}

TEST_CASE("a straggler is slow all along, by much, in a run of some length") {
  using Shares = std::array<double, 3>;
  const auto steady = [](int) { return Shares{0.4, 0.02, 0.3}; };
  CHECK(describe_straggler(detect_in_run(20, steady).value_or(Straggler{}), "h") ==
        "rank 1 (h) was always the slow one: the others waited for 35% of the run, and it for 2%.");
  CHECK_FALSE(detect_in_run(6, steady));
  CHECK_FALSE(detect_in_run(20, [](int) { return Shares{0.05, 0, 0.05}; }));
  CHECK_FALSE(detect_in_run(20, [](int) { return Shares{0.6, 0.4, 0.6}; }));
  CHECK_FALSE(
      detect_in_run(20, [](int second) { return second < 10 ? Shares{1, 0, 1} : Shares{}; }));
}

TEST_CASE("a wait that lasted through a suspension is left out of the shares") {
  StragglerDetector detector;
  std::vector ranks = {waiting(0), waiting(1)};
  for (int second = 0; second <= 20; ++second) {
    for (RankOutcome& rank : ranks) ++rank.status.step;
    ranks[0].status.waited_ns += second == 7 ? 3'600'000'000'000 : 500'000'000;
    if (second == 7) detector.drop_window();
    detector.update(ranks, Instant(std::chrono::seconds(second)));
  }
  CHECK(detector.result().value_or(Straggler{}).others_share == doctest::Approx(0.5));
}

TEST_CASE("out-of-memory kills are counted from the start, in the nearest count there is") {
  const ScratchFolder root;
  root.write("proc/vmstat", "pgfault 9\noom_kill 40\n");
  std::string counter = "proc/vmstat";
  bool is_under_limit = false;
  SUBCASE("no cgroup") {}
  SUBCASE("v2, with the controller and the limit on a group above") {
    root.write("proc/self/cgroup", "0::/job/step\n");
    root.write("proc/self/mountinfo", "1 1 0:1 / /cg rw - cgroup2 cgroup2 rw\n");
    root.write("cg/memory.events", "oom_kill 7\n");
    root.write("cg/job/memory.max", "1048576\n");
    counter = "cg/job/memory.events";
    is_under_limit = true;
  }
  SUBCASE("v1, without a limit") {
    root.write("proc/self/cgroup", "4:memory:/job\n0::/\n");
    root.write("proc/self/mountinfo", "1 1 0:1 / /cg rw - cgroup cgroup rw,memory\n");
    root.write("cg/job/memory.limit_in_bytes", "9223372036854771712\n");
    counter = "cg/job/memory.oom_control";
  }
  root.write(counter, "oom_kill_disable 0\noom_kill 3\n");
  const OomCounter detector(root.path());
  CHECK(detector.kills_so_far().count == 0);
  root.write(counter, "oom_kill_disable 0\noom_kill 5\n");
  CHECK(detector.kills_so_far().count == 2);
  CHECK(detector.kills_so_far().is_under_limit == is_under_limit);
}

}  // namespace
}  // namespace xlaunch
