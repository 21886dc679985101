#include <arpa/inet.h>
#include <doctest/doctest.h>

#include "apps/launch/nodes/attempt_result.h"
#include "apps/launch/nodes/connection.h"
#include "apps/launch/nodes/rank_codec.h"
#include "apps/launch/ssh/completion_marker.h"

namespace xlaunch {
namespace {

constexpr std::int64_t kHour = 3'600'000'000'000;

RankOutcome rank_that_exited(int rank, int code, std::int64_t time) {
  return {
      .rank = rank, .has_ended = true, .exit_code = code, .end_unix_time_ns = time, .host = "h"};
}

std::int64_t now_ns() {
  return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

TEST_CASE("the first failure is found although a node's clock is an hour ahead") {
  auto [ours, theirs] = make_socket_pair();
  Connection connection(std::move(ours));
  const std::int64_t now = now_ns();
  const std::string body =
      Message("ended")
          .set("clock", now + kHour)
          .set("ranks", encode_ranks({rank_that_exited(1, 7, now + kHour / 2)}))
          .encode();
  const std::uint32_t size = htonl(body.size());
  REQUIRE(write(theirs.get(), &size, sizeof size) == sizeof size);
  REQUIRE(write(theirs.get(), body.data(), body.size()) == std::ssize(body));
  Poller poller;
  connection.prepare(poller);
  poller.wait();
  connection.advance(poller);

  const Message message = connection.receive().value_or(Message("none"));
  std::vector<RankOutcome> ranks =
      decode_ranks(message.text("ranks"), connection.clock_offset_ns());
  ranks.push_back(rank_that_exited(0, 3, now));
  CHECK(evaluate_attempt({.ranks = ranks, .world_size = 2}, false).exit_code == 7);
}

TEST_CASE("a lost node is the cause, and not the ranks that missed it") {
  RankOutcome survivor = rank_that_exited(0, 134, 5);
  survivor.last_lines = {"Connection closed by peer"};
  const AttemptFindings record{
      .ranks = {survivor}, .world_size = 2, .events = {"node 1 was lost."}, .lost_node_code = 1};
  const AttemptResult result = evaluate_attempt(record, false);
  CHECK(result.report == "node 1 was lost.");
  CHECK(result.exit_code == 1);
  CHECK(result.next == AttemptResult::Next::kRestart);
  CHECK(evaluate_attempt(record, true).next == AttemptResult::Next::kRendezvous);
}

TEST_CASE("a cut message is an error wherever it is cut") {
  const std::string bytes = encode_ranks({rank_that_exited(1, 7, 9)});
  for (std::size_t size = 1; size < bytes.size(); ++size) {
    CHECK_THROWS_AS(decode_ranks(bytes.substr(0, size), 0), ProtocolError);
  }
}

TEST_CASE("a host's receipt is taken out of its output wherever that is cut") {
  const std::string before = "a\036b\036";
  const std::string stream = before + std::string(CompletionMarker::kText);
  for (std::size_t cut = 1; cut < stream.size(); ++cut) {
    CompletionMarker whole;
    std::string shown = whole.filter(stream.substr(0, cut));
    shown += whole.filter(stream.substr(cut));
    CHECK(shown + whole.filter("") == before);
    CHECK(whole.was_seen());

    CompletionMarker partial;
    shown = partial.filter(stream.substr(0, cut));
    CHECK(shown + partial.filter("") == stream.substr(0, cut));
    CHECK_FALSE(partial.was_seen());
  }
}

}  // namespace
}  // namespace xlaunch
