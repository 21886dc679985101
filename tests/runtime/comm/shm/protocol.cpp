// Ranks throw instead of asserting: doctest's counters would order the threads, and hide races.
#include <doctest/doctest.h>

#include <algorithm>
#include <future>
#include <thread>

#include "lib/base/text.h"
#include "tests/runtime/comm/shm/threaded_world.h"

namespace xlaunch::detail::shm {
namespace {

using Word = std::uint64_t;
using Words = std::vector<Word>;

constexpr std::size_t kSlotWords = kSlotBytes / sizeof(Word);
constexpr Word kFoldFactor = 31;

/// Unlike a sum, it shows the order of the ranks.
void fold(std::byte* out, std::span<const std::byte* const> inputs, std::size_t elements) {
  for (std::size_t index = 0; index < elements; ++index) {
    Word folded = 0;
    for (const std::byte* input : inputs) {
      folded = folded * kFoldFactor + reinterpret_cast<const Word*>(input)[index];
    }
    reinterpret_cast<Word*>(out)[index] = folded;
  }
}
constexpr Reduction kFold{sizeof(Word), fold};

std::span<std::byte> bytes(std::span<Word> words) { return std::as_writable_bytes(words); }

/// One rank's side of each operation. No two calls move the same values, so stale data shows.
class Exercise {
 public:
  Exercise(Transport& transport, int rank, int size)
      : transport_(transport), rank_(rank), size_(size) {}

  void broadcast(std::size_t count, int root) {
    const Call call = next_call(count);
    Words data = input(rank_, count);
    transport_.broadcast(call, bytes(data), root);
    expect(data, input(root, count), "broadcast");
  }

  void all_reduce(std::size_t count) {
    const Call call = next_call(count);
    Words data = input(rank_, count);
    transport_.all_reduce(call, bytes(data), kFold);
    expect(data, folded(0, count), "all_reduce");
  }

  void all_gather(std::size_t count, bool is_in_place) {
    const Call call = next_call(count);
    Words part = input(rank_, count);
    Words whole(count * size_);
    const auto place = [&](int rank) { return std::span(whole).subspan(rank * count, count); };
    if (is_in_place) std::ranges::copy(part, place(rank_).begin());
    transport_.all_gather(call, bytes(whole), bytes(is_in_place ? place(rank_) : part));
    for (int peer = 0; peer < size_; ++peer) expect(place(peer), input(peer, count), "all_gather");
  }

  void reduce_scatter(std::size_t count) {
    const Call call = next_call(count);
    Words whole = input(rank_, count * size_);
    Words part(count);
    transport_.reduce_scatter(call, bytes(part), bytes(whole), kFold);
    expect(part, folded(rank_ * count, count), "reduce_scatter");
  }

  /// Sends and receives on two more threads while this one reduces, as the backend may.
  void pass_around(std::size_t count, int distance) {
    const Call call = next_call(count);
    const int from = (rank_ + size_ - distance) % size_;
    const Words expected = input(from, count);
    Words out = input(rank_, count);
    Words in(count);
    auto sent = std::async(std::launch::async,
                           [&] { transport_.send(call, bytes(out), (rank_ + distance) % size_); });
    auto received =
        std::async(std::launch::async, [&] { transport_.receive(call, bytes(in), from); });
    all_reduce(3);
    sent.get();
    received.get();
    expect(in, expected, "receive");
  }

 private:
  Call next_call(std::size_t count) {
    return {.elements = static_cast<std::int64_t>(count), .argument = ++calls_};
  }

  [[nodiscard]] Word word(int rank, std::size_t index) const {
    return static_cast<Word>(calls_) << 40U | static_cast<Word>(rank) << 32U | index;
  }

  [[nodiscard]] Words input(int rank, std::size_t count) const {
    Words words(count);
    for (std::size_t index = 0; index < count; ++index) words[index] = word(rank, index);
    return words;
  }

  [[nodiscard]] Words folded(std::size_t start, std::size_t count) const {
    Words words(count);
    for (std::size_t index = 0; index < count; ++index) {
      for (int rank = 0; rank < size_; ++rank) {
        words[index] = words[index] * kFoldFactor + word(rank, start + index);
      }
    }
    return words;
  }

  static void expect(std::span<const Word> found, const Words& expected, const char* operation) {
    if (std::ranges::equal(expected, found)) return;
    throw std::runtime_error(concat(operation, " of ", expected.size(), " words is wrong"));
  }

  Transport& transport_;
  int rank_;
  int size_;
  std::int64_t calls_ = 0;
};

void check_each_world(const std::function<void(Exercise&, int size)>& work) {
  for (const int size : {1, 2, 3, 5}) {
    CAPTURE(size);
    const auto errors = run_ranks(size, [&](Transport& transport, int rank) {
      Exercise exercise(transport, rank, size);
      work(exercise, size);
      transport.barrier({});
    });
    for (const std::string& error : errors) CHECK(error == std::string());
  }
}

TEST_CASE("every operation is right at the sizes where the protocol changes") {
  check_each_world([](Exercise& exercise, int size) {
    constexpr std::size_t kTwoRoundWords = 4096;
    const std::size_t share = kSlotBytes / size / kCacheLine * kCacheLine / sizeof(Word);
    for (const std::size_t edge :
         {std::size_t{1}, kTwoRoundWords, share, kSlotWords, 2 * kSlotWords}) {
      for (std::size_t count = edge - 1; count <= edge + 1; ++count) {
        exercise.broadcast(count, static_cast<int>(count % size));
        exercise.all_reduce(count);
        exercise.all_gather(count, count % 2 == 0);
        exercise.reduce_scatter(count);
        if (size > 1) exercise.pass_around(count, 1 + static_cast<int>(count % (size - 1)));
      }
    }
  });
}

TEST_CASE("a rank that runs ahead overwrites nothing that another still reads") {
  check_each_world([](Exercise& exercise, int size) {
    for (int turn = 0; turn < 300; ++turn) {
      exercise.broadcast(8, turn % size);
      exercise.all_reduce(turn % 7);
      exercise.reduce_scatter(2);
    }
  });
}

TEST_CASE("a barrier orders what the ranks do before and after it") {
  constexpr int kSize = 3;
  std::array<int, kSize> turns{};
  const auto errors = run_ranks(kSize, [&](Transport& transport, int rank) {
    for (int turn = 1; turn <= 200; ++turn) {
      turns.at(rank) = turn;
      transport.barrier({});
      if (std::ranges::count(turns, turn) != kSize) throw std::runtime_error("a rank is behind");
      transport.barrier({});
    }
  });
  CHECK(join(errors, "") == std::string());
}

TEST_CASE("every rank learns that the calls differ") {
  const auto errors = run_ranks(
      3, [](Transport& transport, int rank) { transport.barrier({.argument = rank / 2}); });
  for (const std::string& error : errors) CHECK(error == doctest::Contains("ranks 0-1: "));
}

TEST_CASE("a rank that leaves is named") {
  const auto errors = run_ranks(3, [](Transport& transport, int rank) {
    if (rank != 1) transport.barrier({});
  });
  for (const int rank : {0, 2}) CHECK(errors[rank] == doctest::Contains("rank 1 ended"));
}

TEST_CASE("another thread can abort a wait") {
  const auto errors = run_ranks(2, [](Transport& transport, int rank) {
    const std::jthread closer([&] { transport.abort(); });
    transport.receive({}, {}, 1 - rank);
  });
  for (const std::string& error : errors) CHECK(error == doctest::Contains("was closed"));
}

}  // namespace
}  // namespace xlaunch::detail::shm
