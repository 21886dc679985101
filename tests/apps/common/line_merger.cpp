#include <doctest/doctest.h>

#include "apps/common/console/line_merger.h"

namespace xlaunch {
namespace {

using namespace std::chrono_literals;

struct TwoRanks {
  TwoRanks() {
    for (const char* prefix : {"a:", "b:"}) {
      merger.add_stream(prefix, [this](std::string_view bytes) { screen += bytes; });
    }
  }
  void feed(std::size_t stream, std::string_view bytes) { merger.feed(stream, bytes, now); }
  void wait(Clock::duration time) { merger.advance(now += time); }

  LineMerger merger;
  std::string screen;
  Instant now = Instant{} + 1h;
};

TEST_CASE_FIXTURE(TwoRanks, "lines written in pieces come out whole") {
  feed(0, "on");
  feed(1, "two\n\nthr");
  feed(0, "e\n");
  feed(1, "ee\r\n");
  CHECK(screen == "b:two\nb:\na:one\nb:three\r\n");
  CHECK(merger.next_deadline() == kNever);
}

TEST_CASE_FIXTURE(TwoRanks, "a prompt is shown, and others give it time to finish") {
  feed(0, "loading... ");
  CHECK(merger.next_deadline() == now + LineMerger::kPromptDelay);
  wait(LineMerger::kPromptDelay);
  feed(1, "hello\n");
  CHECK(screen == "a:loading... ");
  SUBCASE("it finishes") {
    feed(0, "done\n");
    wait(0s);
    CHECK(screen == "a:loading... done\nb:hello\n");
  }
  SUBCASE("it does not") {
    wait(LineMerger::kOpenLineTimeout);
    feed(0, "done\n");
    CHECK(screen == "a:loading... \nb:hello\na:done\n");
  }
}

TEST_CASE_FIXTURE(TwoRanks, "progress bars redraw one line and hold nobody up") {
  feed(0, "\r10%");
  wait(LineMerger::kPromptDelay);
  feed(0, "\r20%");
  wait(LineMerger::kPromptDelay);
  feed(1, "15%\r");
  wait(LineMerger::kPromptDelay);
  feed(0, "saved\n");
  CHECK(screen == "\ra:10%\ra:20%\rb:15%\r\na:saved\n");
}

TEST_CASE_FIXTURE(TwoRanks, "a bar on a terminal makes way for a line, unless it is the last") {
  feed(0, "\r10%\033[K");
  wait(LineMerger::kPromptDelay);
  feed(1, "saved\n");
  feed(0, "\r20%\033[K");
  merger.close(0, now);
  feed(1, "gone\n");
  CHECK(screen == "\ra:10%\033[K\r\033[Kb:saved\n\ra:20%\033[K\nb:gone\n");
}

TEST_CASE_FIXTURE(TwoRanks, "the end of a full stdio buffer is not taken for a prompt") {
  feed(0, std::string(4096, 'x'));
  wait(1h);
  CHECK(screen.empty());
}

TEST_CASE_FIXTURE(TwoRanks, "an endless line is not held") {
  feed(0, std::string(LineMerger::kMostHeldBytes, 'x'));
  CHECK(screen.size() == LineMerger::kMostHeldBytes + 2);
}

TEST_CASE_FIXTURE(TwoRanks, "last words without a newline are kept apart") {
  feed(0, "one");
  feed(1, "two");
  merger.close(0, now);
  merger.close(1, now);
  CHECK(screen == "a:one\nb:two");
}

}  // namespace
}  // namespace xlaunch
