#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

namespace xlaunch::detail::shm {

inline constexpr std::size_t kCacheLine = 64;
inline constexpr std::size_t kSlotBytes = std::size_t{512} * 1024;

/// A word that other processes can sleep on.
struct alignas(kCacheLine) Futex {
  std::atomic<std::uint32_t> value;
  std::atomic<std::uint32_t> sleepers;
};

/// What a rank believes that it is doing; its peers compare it with their own.
struct Call {
  std::array<char, 24> name{};
  std::array<char, 16> type{};
  std::int64_t elements = 0;
  std::int64_t argument = 0;  // the root, the reduction or the tag

  bool operator==(const Call&) const = default;
  [[nodiscard]] std::string describe() const;
};

struct Slot {
  alignas(kCacheLine) Call call;
  alignas(kCacheLine) std::array<std::byte, kSlotBytes> data;
};

/// The part of the segment that one rank fills.
struct RankRegion {
  Futex rounds;  // how many rounds it has posted
  std::array<Slot, 2> slots;
  Futex receiver;  // 1 + the rank that `message` is for, or 0 when it is empty
  Slot message;
};

/// Memory shared by the ranks of a group. It has no name in any file system, so no kind of death
/// leaves it behind, and a container's small /dev/shm does not limit it.
class Segment {
 public:
  /// Rank 0 creates it, and the others join with its `handle()`. Both throw std::runtime_error.
  static std::unique_ptr<Segment> create(int size);
  static std::unique_ptr<Segment> join(const std::string& handle, int rank, int size);

  Segment(int descriptor, int rank, int size);
  Segment(const Segment&) = delete;
  Segment& operator=(const Segment&) = delete;
  ~Segment();

  [[nodiscard]] std::string handle() const;
  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return size_; }
  [[nodiscard]] RankRegion& region(int rank) const;
  /// False once that rank has closed the segment or died.
  [[nodiscard]] bool is_present(int rank) const;

 private:
  void map_and_lock();
  [[nodiscard]] std::size_t bytes() const;
  [[nodiscard]] std::uint64_t& token() const;

  int descriptor_;
  int rank_;
  int size_;
  std::byte* memory_ = nullptr;
};

}  // namespace xlaunch::detail::shm
