#include "runtime/device/cpu/block_allocator.h"

#include <c10/core/CPUAllocator.h>
#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <deque>
#include <mutex>
#include <unordered_map>

#include "runtime/torch_compat/private_calls.h"

namespace xlaunch::detail {
namespace {

constexpr std::size_t kPage = 4096;
constexpr std::size_t kSmallestBlock = std::size_t{256} << 10U;
constexpr std::size_t kMostSpare = std::size_t{256} << 20U;
/// How far spare blocks may lift the total above the most that was ever in use at once.
constexpr std::size_t kSlack = std::size_t{16} << 20U;

class Blocks {
 public:
  /// Null if the system refuses.
  void* take(std::size_t bytes) {
    const std::scoped_lock lock(mutex);
    void* address = nullptr;
    const auto fit = std::ranges::find(spare_.rbegin(), spare_.rend(), bytes, &Block::bytes);
    if (fit != spare_.rend()) {
      address = fit->address;
      spare_.erase(std::next(fit).base());
      spare_bytes_ -= bytes;
    } else {
      address = map(bytes);
    }
    if (address == MAP_FAILED) return nullptr;
    in_use_.emplace(address, bytes);
    used_bytes_ += bytes;
    peak_bytes_ = std::max(peak_bytes_, used_bytes_);
    return address;
  }

  /// False if the memory is not ours.
  bool give_back(void* address) {
    const std::scoped_lock lock(mutex);
    const auto block = in_use_.extract(address);
    if (!block) return false;
    used_bytes_ -= block.mapped();
    spare_bytes_ += block.mapped();
    spare_.push_back({address, block.mapped()});
    trim(kMostSpare);
    return true;
  }

  /// The caller holds the mutex.
  void trim(std::size_t spare_bytes) {
    while (spare_bytes_ > spare_bytes) {
      const Block block = take_oldest();
      munmap(block.address, block.bytes);
    }
  }

  std::mutex mutex;

 private:
  struct Block {
    void* address;
    std::size_t bytes;
  };

  Block take_oldest() {
    const Block block = spare_.front();
    spare_.pop_front();
    spare_bytes_ -= block.bytes;
    return block;
  }

  void* map(std::size_t bytes) {
    const std::size_t room =
        std::max(peak_bytes_, used_bytes_ + bytes) + kSlack - used_bytes_ - bytes;
    if (spare_bytes_ > room) {
      const Block old = take_oldest();
      trim(room);
      void* resized = mremap(old.address, old.bytes, bytes, MREMAP_MAYMOVE);  // keeps its pages
      if (resized != MAP_FAILED) return resized;
      munmap(old.address, old.bytes);
    }
    void* address =
        mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    // A matrix product strides over more small pages than the TLB holds.
    if (address != MAP_FAILED) madvise(address, bytes, MADV_HUGEPAGE);
    return address;
  }

  std::unordered_map<void*, std::size_t> in_use_;
  std::deque<Block> spare_;
  std::size_t used_bytes_ = 0;
  std::size_t spare_bytes_ = 0;
  std::size_t peak_bytes_ = 0;
};

/// Never destroyed, as tensors may be freed until the very end.
Blocks& blocks() {
  static auto* const instance = new Blocks;
  return *instance;
}

void release(void* address) {
  if (address == nullptr) return;
  c10::profiledCPUMemoryReporter().Delete(address);
  const bool may_be_block = reinterpret_cast<std::uintptr_t>(address) % kPage == 0;
  if (!may_be_block || !blocks().give_back(address)) torch_private::free_cpu(address);
}

struct BlockAllocator : c10::Allocator {
  c10::DataPtr allocate(std::size_t bytes) override {
    void* address = bytes >= kSmallestBlock && bytes < SIZE_MAX / 2
                        ? blocks().take((bytes + kPage - 1) / kPage * kPage)
                        : nullptr;
    if (address == nullptr)
      address = torch_private::alloc_cpu(bytes);  // which also throws the errors
    c10::profiledCPUMemoryReporter().New(address, bytes);
    return {address, address, release, c10::kCPU};
  }
  [[nodiscard]] c10::DeleterFnPtr raw_deleter() const override { return release; }
  void copy_data(void* to, const void* from, std::size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
};

}  // namespace

void use_block_allocator() {
  if (c10::GetCPUAllocator() != c10::GetDefaultCPUAllocator()) return;
  // A child forked while another thread holds the lock could never take it.
  const auto unlock = [] { blocks().mutex.unlock(); };
  pthread_atfork([] { blocks().mutex.lock(); }, unlock, unlock);
  static auto* const allocator = new BlockAllocator;
  c10::SetCPUAllocator(allocator);
}

void release_spare_blocks() {
  const std::scoped_lock lock(blocks().mutex);
  blocks().trim(0);
}

}  // namespace xlaunch::detail
