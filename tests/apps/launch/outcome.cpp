#include <doctest/doctest.h>

#include <csignal>

#include "apps/launch/supervise/report.h"
#include "apps/launch/supervise/supervisor.h"

namespace xlaunch {
namespace {

RankOutcome exited(int rank, int code, std::int64_t time) {
  return {.rank = rank,
          .pid = 70 + rank,
          .has_ended = true,
          .exit_code = code,
          .end_unix_time_ns = time,
          .host = "h"};
}

RankOutcome threw(RankOutcome rank, std::int64_t time, bool caused_by_peer) {
  rank.exception = "bad batch";
  rank.status = {.attached = true, .step = 12, .failure = {{rank.exception, time, caused_by_peer}}};
  return rank;
}

RankOutcome stopped(RankOutcome rank) {
  rank.signal = SIGTERM;
  rank.exit_code = 143;
  rank.was_stopped = true;
  return rank;
}

int code_of(const std::vector<RankOutcome>& ranks, std::optional<int> stop_signal) {
  return job_exit_code(ranks, ranks.size(), stop_signal);
}

TEST_CASE("only a whole world that finished unasked gives 0") {
  RankOutcome polite = exited(1, 0, 20);
  CHECK(job_exit_code({exited(0, 0, 10), polite}, 2, {}) == 0);
  CHECK(job_exit_code({exited(0, 0, 10), polite}, 3, {}) == 1);
  CHECK(code_of({exited(0, 0, 10), {.rank = 1}}, {}) == 1);
  CHECK(code_of({exited(0, 0, 10), stopped(polite)}, {}) == 1);
  polite.was_stopped = true;
  CHECK(code_of({exited(0, 0, 10), polite}, {}) == 1);
}

TEST_CASE("the cause is not the rank that a broken collective took down first") {
  const std::vector ranks = {threw(exited(0, 1, 10), 5, true), threw(exited(1, 7, 30), 20, false),
                             stopped(exited(2, 0, 40))};
  CHECK(code_of(ranks, {}) == 7);
  CHECK(describe_outcome(ranks) ==
        "rank 1 (h, pid 71) exited with code 7 at step 12; 2 other ranks were stopped.\n"
        "bad batch");
}

TEST_CASE("failures are ordered by when they were thrown, not by when they exited") {
  CHECK(code_of({exited(0, 3, 10), threw(exited(1, 7, 30), 5, false)}, {}) == 7);
  CHECK(code_of({exited(0, 3, 10), exited(1, 7, 30)}, {}) == 3);
}

TEST_CASE("a rank that threw and then hung is still the cause") {
  const std::vector ranks = {threw(exited(0, 9, 10), 8, true),
                             stopped(threw(exited(1, 0, 30), 5, false))};
  CHECK(code_of(ranks, {}) == 1);
  CHECK(describe_outcome(ranks).starts_with("rank 1 (h, pid 71) reported an error"));
}

TEST_CASE("a lost peer points to a rank that left early") {
  const RankOutcome victim = threw(exited(0, 1, 10), 5, true);
  CHECK(describe_outcome({victim, exited(1, 0, 1)}).find("rank 1 had exited") != std::string::npos);
}

TEST_CASE("a job is preempted only if no rank ends badly") {
  CHECK(code_of({exited(0, 75, 10), exited(1, 0, 20)}, {}) == 75);
  CHECK(code_of({exited(0, 75, 10), stopped(exited(1, 0, 20))}, SIGTERM) == 143);
  CHECK(code_of({exited(0, 75, 10), {.rank = 1}}, SIGTERM) == 137);
}

TEST_CASE("a survivor that saves after a failure does not make it a preemption") {
  std::vector ranks = {exited(0, 7, 10), exited(1, 75, 20)};
  ranks[1].was_stopped = true;
  CHECK(code_of(ranks, {}) == 7);
  CHECK_FALSE(is_preempted(ranks));
}

TEST_CASE("a kill for lack of memory is reported as one") {
  RankOutcome rank = exited(0, 137, 10);
  rank.signal = SIGKILL;
  rank.oom_kills = {.count = 1, .is_under_limit = true};
  CHECK(describe_outcome({rank}) ==
        "rank 0 (h, pid 70) was killed by SIGKILL.\n"
        "The memory limit of its cgroup was reached (oom_kill rose by 1).");
}

TEST_CASE("last lines are those that a terminal would show") {
  CHECK(last_lines_of("old\n  indented\r\n\n10%\r90%\r", 2) ==
        std::vector<std::string>{"  indented", "90%"});
  CHECK(last_lines_of("\n\n", 2).empty());
}

TEST_CASE("restarts are immediate at first, then back off to a limit") {
  CHECK(restart_delay(1).count() == 0);
  CHECK(restart_delay(4).count() == 1);
  CHECK(restart_delay(1000000).count() == 30);
}

}  // namespace
}  // namespace xlaunch
