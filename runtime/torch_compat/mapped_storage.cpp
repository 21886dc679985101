#include "runtime/torch_compat/mapped_storage.h"

#include <c10/core/CPUAllocator.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <system_error>

namespace xlaunch::detail {
namespace {

void release_mapping(void* share) { delete static_cast<std::shared_ptr<char>*>(share); }

/// Those that lie wholly in the range, as the others hold another storage's values too.
void drop_pages(char* start, std::size_t bytes) {
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  void* first = start;
  if (std::align(page, page, first, bytes) != nullptr)
    madvise(first, bytes / page * page, MADV_DONTNEED);
}

}  // namespace

FileMapping::FileMapping(int descriptor, std::size_t bytes) {
  void* start =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, descriptor, 0);
  if (start == MAP_FAILED)
    throw std::system_error(errno, std::generic_category(), "cannot map the file");
  start_.reset(static_cast<char*>(start), [bytes](char* mapped) { munmap(mapped, bytes); });
}

c10::Storage FileMapping::storage(std::size_t offset, std::size_t bytes) const {
  at::DataPtr memory(start_.get() + offset, new std::shared_ptr(start_), release_mapping,
                     c10::kCPU);
  return {c10::Storage::use_byte_size_t(), bytes, std::move(memory), c10::GetCPUAllocator(), true};
}

bool is_mapped(const c10::Storage& storage) {
  // Unlike data_ptr(), this does not throw for a storage that is freed.
  return storage.unsafeGetStorageImpl()->_mutable_data_ptr_no_checks().get_deleter() ==
         release_mapping;
}

void copy_out_of_file(const c10::Storage& storage) {
  if (!is_mapped(storage)) return;
  constexpr std::size_t kChunk = std::size_t{4} << 20U;
  at::DataPtr memory = storage.allocator()->allocate(storage.nbytes());
  auto* source = static_cast<char*>(storage.mutable_data());
  for (std::size_t done = 0; done < storage.nbytes(); done += kChunk) {
    const std::size_t bytes = std::min(kChunk, storage.nbytes() - done);
    std::memcpy(static_cast<char*>(memory.get()) + done, source + done, bytes);
    drop_pages(source + done, bytes);
  }
  drop_pages(source, storage.nbytes());
  storage.set_data_ptr_noswap(std::move(memory));
}

}  // namespace xlaunch::detail
