#include "tests/runtime/comm/shm/threaded_world.h"

#include <doctest/doctest.h>
#include <sys/types.h>

#include <thread>

namespace xlaunch::detail::shm {
namespace {

void* mapping = nullptr;
std::atomic<int> users = 0;

}  // namespace

// The linker's --wrap sends Segment's calls here.
// NOLINTBEGIN(misc-use-internal-linkage)
void* real_map(void*, std::size_t, int, int, int, off_t) __asm__("__real_mmap");
void* map_once(void* hint, std::size_t bytes, int access, int flags, int file,
               off_t offset) __asm__("__wrap_mmap");
int real_unmap(void*, std::size_t) __asm__("__real_munmap");
int unmap_last(void* memory, std::size_t bytes) __asm__("__wrap_munmap");
// NOLINTEND(misc-use-internal-linkage)

void* map_once(void* hint, std::size_t bytes, int access, int flags, int file, off_t offset) {
  if (users++ == 0) mapping = real_map(hint, bytes, access, flags, file, offset);
  return mapping;
}

int unmap_last(void* memory, std::size_t bytes) {
  return --users == 0 ? real_unmap(memory, bytes) : 0;
}

std::vector<std::string> run_ranks(int size, const std::function<void(Transport&, int)>& work) {
  std::vector<std::unique_ptr<Segment>> segments(size);
  segments[0] = Segment::create(size);
  for (int rank = 1; rank < size; ++rank) {
    segments[rank] = Segment::join(segments[0]->handle(), rank, size);
    REQUIRE(&segments[rank]->region(0) == &segments[0]->region(0));
  }
  std::vector<std::string> errors(size);
  std::vector<std::thread> threads;
  threads.reserve(size);
  for (int rank = 0; rank < size; ++rank) {
    threads.emplace_back([&, rank] {
      Transport transport(std::move(segments[rank]), std::chrono::minutes(5));
      try {
        work(transport, rank);
      } catch (const std::exception& error) {
        errors[rank] = error.what();
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  return errors;
}

}  // namespace xlaunch::detail::shm
