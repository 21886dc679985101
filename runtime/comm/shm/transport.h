#pragma once

#include <chrono>
#include <span>

#include "runtime/comm/shm/segment.h"

namespace xlaunch::detail::shm {

/// How elements are combined: `out[i]` from `inputs[0][i]`, `inputs[1][i]`... in that order.
/// `out` may be one of the inputs.
struct Reduction {
  std::size_t element_bytes;
  void (*apply)(std::byte* out, std::span<const std::byte* const> inputs, std::size_t elements);
};

/// Blocking collectives on raw memory, over a segment. One thread at a time may run collectives,
/// while one sends and one receives. Throws PeerError or MismatchError.
class Transport {
 public:
  Transport(std::unique_ptr<Segment> segment, std::chrono::milliseconds timeout);

  void barrier(const Call& call);
  void broadcast(const Call& call, std::span<std::byte> data, int root);
  void all_reduce(const Call& call, std::span<std::byte> data, Reduction reduction);
  /// `whole` is `part` times the number of ranks; `part` may be this rank's place in it.
  void all_gather(const Call& call, std::span<std::byte> whole, std::span<const std::byte> part);
  void reduce_scatter(const Call& call, std::span<std::byte> part, std::span<const std::byte> whole,
                      Reduction reduction);
  void send(const Call& call, std::span<const std::byte> data, int to);
  void receive(const Call& call, std::span<std::byte> data, int from);

  /// From any thread, also for the waits that are under way.
  void set_timeout(std::chrono::milliseconds timeout) { timeout_ = timeout; }
  /// Makes every wait, now or later, throw.
  void abort() { aborted_ = true; }

 private:
  /// Where to write what the next round posts.
  [[nodiscard]] std::byte* next_slot() const;
  /// Posts the slot, and waits for every rank's. Two slots suffice: a rank that has posted round
  /// n + 1 has finished reading round n.
  void round(const Call& call);
  [[nodiscard]] const Slot& posted_by(int rank) const;
  void reduce_posted(std::byte* out, const std::byte* own, std::size_t offset, std::size_t bytes,
                     Reduction reduction) const;
  void all_reduce_in_two_rounds(const Call& call, std::span<std::byte> chunk, Reduction reduction);
  template <typename Ready>
  void await(Futex& futex, const Ready& ready, int peer, const Call& call) const;

  std::unique_ptr<Segment> segment_;
  int rank_;
  int size_;
  std::atomic<std::chrono::milliseconds> timeout_;
  std::chrono::microseconds spin_;
  std::uint32_t rounds_ = 0;
  std::atomic<bool> aborted_ = false;
};

}  // namespace xlaunch::detail::shm
