#include "runtime/comm/shm/transport.h"

#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstring>
#include <vector>

#include "lib/base/host.h"
#include "lib/base/text.h"
#include "runtime/comm/error.h"

namespace xlaunch::detail::shm {
namespace {

using Clock = std::chrono::steady_clock;

// Below this, one round in which every rank sums everything beats two with the sums shared out.
constexpr std::size_t kTwoRoundBytes = std::size_t{32} * 1024;
// After a longer one, this process was suspended, which counts towards no time-out.
constexpr std::chrono::milliseconds kLongestSleep{250};

void publish(Futex& futex, std::uint32_t value) {
  // Sequentially consistent, like the sleeper's side: one of the two must see the other.
  futex.value.store(value);
  if (futex.sleepers.load() != 0) syscall(SYS_futex, &futex.value, FUTEX_WAKE, INT_MAX);
}

void sleep_while(Futex& futex, std::uint32_t value) {
  const timespec between_checks{.tv_sec = 0, .tv_nsec = 20'000'000};
  futex.sleepers.fetch_add(1);
  syscall(SYS_futex, &futex.value, FUTEX_WAIT, value, &between_checks);
  futex.sleepers.fetch_sub(1);
}

/// Spinning would take the core from the very rank that is awaited, if they have to share.
std::chrono::microseconds spin_time(int ranks) {
  return std::chrono::microseconds(cores_in_affinity_mask() >= ranks ? 200 : 0);
}

void copy_bytes(std::byte* to, const std::byte* from, std::size_t bytes) {
  if (bytes != 0 && to != from) std::memcpy(to, from, bytes);
}

/// At least once, so that an empty tensor still takes part in the comparison of calls.
template <typename Visit>
void for_each_chunk(std::size_t bytes, std::size_t chunk_bytes, const Visit& visit) {
  for (std::size_t offset = 0; offset == 0 || offset < bytes; offset += chunk_bytes) {
    visit(offset, std::min(chunk_bytes, bytes - offset));
  }
}

}  // namespace

Transport::Transport(std::unique_ptr<Segment> segment, std::chrono::milliseconds timeout)
    : segment_(std::move(segment)),
      rank_(segment_->rank()),
      size_(segment_->size()),
      timeout_(timeout),
      spin_(spin_time(size_)) {}

template <typename Ready>
void Transport::await(Futex& futex, const Ready& ready, int peer, const Call& call) const {
  if (ready(futex.value.load())) return;
  const auto start = Clock::now();
  while (Clock::now() - start < spin_) {
    if (ready(futex.value.load())) return;
    sched_yield();
  }
  Clock::duration waited{0};
  for (auto seen = futex.value.load(); !ready(seen); seen = futex.value.load()) {
    const auto fell_asleep = Clock::now();
    sleep_while(futex, seen);
    waited += std::min<Clock::duration>(Clock::now() - fell_asleep, kLongestSleep);
    if (ready(futex.value.load())) return;
    if (aborted_) throw PeerError("the group was closed");
    // The peer may have posted just before it left.
    if (!segment_->is_present(peer) && !ready(futex.value.load())) {
      throw PeerError(concat("rank ", peer, " ended without joining this ", call.name.data()));
    }
    if (const std::chrono::milliseconds timeout = timeout_; waited > timeout) {
      throw PeerError(concat("rank ", peer, " has not joined this ", call.name.data(), " after ",
                             std::chrono::duration<double>(timeout).count(),
                             " s; if it is only busy, raise --hang-timeout"));
    }
  }
}

std::byte* Transport::next_slot() const {
  return segment_->region(rank_).slots[(rounds_ + 1) % 2].data.data();
}

const Slot& Transport::posted_by(int rank) const {
  return segment_->region(rank).slots[rounds_ % 2];
}

void Transport::round(const Call& call) {
  RankRegion& own = segment_->region(rank_);
  own.slots[++rounds_ % 2].call = call;
  publish(own.rounds, rounds_);
  bool same = true;
  for (int peer = 0; peer < size_; ++peer) {
    // A peer is never more than one round behind.
    const auto has_posted = [this](std::uint32_t rounds) { return rounds != rounds_ - 1; };
    await(segment_->region(peer).rounds, has_posted, peer, call);
    same = same && posted_by(peer).call == call;
  }
  if (same) return;
  std::vector<std::string> calls;
  calls.reserve(size_);
  for (int peer = 0; peer < size_; ++peer) calls.push_back(posted_by(peer).call.describe());
  throw MismatchError("the ranks called different collectives", calls);
}

void Transport::reduce_posted(std::byte* out, const std::byte* own, std::size_t offset,
                              std::size_t bytes, Reduction reduction) const {
  thread_local std::vector<const std::byte*> inputs;
  inputs.clear();
  for (int peer = 0; peer < size_; ++peer) {
    inputs.push_back(peer == rank_ ? own : posted_by(peer).data.data() + offset);
  }
  reduction.apply(out, inputs, bytes / reduction.element_bytes);
}

void Transport::barrier(const Call& call) { round(call); }

void Transport::broadcast(const Call& call, std::span<std::byte> data, int root) {
  if (size_ == 1) return;
  for_each_chunk(data.size(), kSlotBytes, [&](std::size_t offset, std::size_t bytes) {
    if (rank_ == root) copy_bytes(next_slot(), data.data() + offset, bytes);
    round(call);
    if (rank_ != root) copy_bytes(data.data() + offset, posted_by(root).data.data(), bytes);
  });
}

void Transport::all_reduce(const Call& call, std::span<std::byte> data, Reduction reduction) {
  if (size_ == 1) return;
  for_each_chunk(data.size(), kSlotBytes, [&](std::size_t offset, std::size_t bytes) {
    std::byte* chunk = data.data() + offset;
    copy_bytes(next_slot(), chunk, bytes);
    round(call);
    if (size_ == 2 || bytes < kTwoRoundBytes) {
      reduce_posted(chunk, chunk, 0, bytes, reduction);
    } else {
      all_reduce_in_two_rounds(call, {chunk, bytes}, reduction);
    }
  });
}

void Transport::all_reduce_in_two_rounds(const Call& call, std::span<std::byte> chunk,
                                         Reduction reduction) {
  const std::size_t elements = chunk.size() / reduction.element_bytes;
  const auto start = [&](int rank) { return elements * rank / size_ * reduction.element_bytes; };
  const auto length = [&](int rank) { return start(rank + 1) - start(rank); };
  reduce_posted(next_slot(), chunk.data() + start(rank_), start(rank_), length(rank_), reduction);
  round(call);
  for (int peer = 0; peer < size_; ++peer) {
    copy_bytes(chunk.data() + start(peer), posted_by(peer).data.data(), length(peer));
  }
}

void Transport::all_gather(const Call& call, std::span<std::byte> whole,
                           std::span<const std::byte> part) {
  for_each_chunk(part.size(), kSlotBytes, [&](std::size_t offset, std::size_t bytes) {
    if (size_ > 1) copy_bytes(next_slot(), part.data() + offset, bytes);
    round(call);
    for (int peer = 0; peer < size_; ++peer) {
      copy_bytes(whole.data() + peer * part.size() + offset,
                 peer == rank_ ? part.data() + offset : posted_by(peer).data.data(), bytes);
    }
  });
}

void Transport::reduce_scatter(const Call& call, std::span<std::byte> part,
                               std::span<const std::byte> whole, Reduction reduction) {
  const std::size_t stride = kSlotBytes / size_ / kCacheLine * kCacheLine;
  for_each_chunk(part.size(), stride, [&](std::size_t offset, std::size_t bytes) {
    const auto input_for = [&](int rank) { return whole.data() + rank * part.size() + offset; };
    for (int peer = 0; peer < size_; ++peer) {
      if (peer != rank_) copy_bytes(next_slot() + peer * stride, input_for(peer), bytes);
    }
    round(call);
    reduce_posted(part.data() + offset, input_for(rank_), rank_ * stride, bytes, reduction);
  });
}

void Transport::send(const Call& call, std::span<const std::byte> data, int to) {
  RankRegion& own = segment_->region(rank_);
  for_each_chunk(data.size(), kSlotBytes, [&](std::size_t offset, std::size_t bytes) {
    if (const auto reader = own.receiver.value.load(); reader != 0) {
      const auto is_empty = [](std::uint32_t receiver) { return receiver == 0; };
      await(own.receiver, is_empty, static_cast<int>(reader) - 1, call);
    }
    own.message.call = call;
    copy_bytes(own.message.data.data(), data.data() + offset, bytes);
    publish(own.receiver, to + 1);
  });
}

void Transport::receive(const Call& call, std::span<std::byte> data, int from) {
  RankRegion& sender = segment_->region(from);
  const auto is_mine = [mine = static_cast<std::uint32_t>(rank_) + 1](std::uint32_t receiver) {
    return receiver == mine;
  };
  for_each_chunk(data.size(), kSlotBytes, [&](std::size_t offset, std::size_t bytes) {
    await(sender.receiver, is_mine, from, call);
    if (sender.message.call != call) {
      throw std::runtime_error(concat("rank ", from, " sent a ", sender.message.call.describe(),
                                      ", but rank ", rank_, " expects a ", call.describe()));
    }
    copy_bytes(data.data() + offset, sender.message.data.data(), bytes);
    publish(sender.receiver, 0);
  });
}

}  // namespace xlaunch::detail::shm
