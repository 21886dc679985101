#include "runtime/comm/shm/segment.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <random>
#include <stdexcept>
#include <utility>

#include "lib/base/text.h"

namespace xlaunch::detail::shm {
namespace {

[[noreturn]] void fail(const std::string& action, int error = errno) {
  throw std::runtime_error(concat("cannot ", action, ": ", error_text(error)));
}

/// Each rank holds a lock on its own byte. The kernel drops it on any death, even before the
/// process is reaped, and it cannot be confused by a reused process id.
struct flock lock_of(int rank) {
  struct flock lock{};
  lock.l_type = F_WRLCK;
  lock.l_whence = SEEK_SET;
  lock.l_start = rank;
  lock.l_len = 1;
  return lock;
}

}  // namespace

std::string Call::describe() const {
  return concat(name.data(), " of ", elements, ' ', type.data(), " (argument ", argument, ')');
}

Segment::Segment(int descriptor, int rank, int size)
    : descriptor_(descriptor), rank_(rank), size_(size) {}

Segment::~Segment() {
  if (memory_ != nullptr) munmap(memory_, bytes());
  close(descriptor_);
}

std::unique_ptr<Segment> Segment::create(int size) {
  const int descriptor = memfd_create("xlaunch-collectives", MFD_CLOEXEC);
  if (descriptor < 0) fail("create shared memory");
  auto segment = std::make_unique<Segment>(descriptor, 0, size);
  // Reserved now, so that a shortage is an error here and not a SIGBUS later.
  const int error = posix_fallocate(descriptor, 0, static_cast<off_t>(segment->bytes()));
  if (error != 0) fail(concat("reserve ", segment->bytes(), " bytes of shared memory"), error);
  segment->map_and_lock();
  std::random_device random;
  segment->token() = (std::uint64_t{random()} << 32U) | random();
  return segment;
}

std::unique_ptr<Segment> Segment::join(const std::string& handle, int rank, int size) {
  const std::string path = handle.substr(0, handle.find(' '));
  const int descriptor = open(path.c_str(), O_RDWR | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
  if (descriptor < 0) fail("open " + path);
  auto segment = std::make_unique<Segment>(descriptor, rank, size);
  // In another process-id namespace the path is some other file.
  struct stat status{};
  std::uint64_t token = 0;
  if (fstat(descriptor, &status) != 0 || std::cmp_not_equal(status.st_size, segment->bytes()) ||
      pread(descriptor, &token, sizeof token, 0) < 0 || concat(path, ' ', token) != handle) {
    throw std::runtime_error(path + " is not rank 0's shared memory");
  }
  segment->map_and_lock();
  return segment;
}

void Segment::map_and_lock() {
  void* memory = mmap(nullptr, bytes(), PROT_READ | PROT_WRITE, MAP_SHARED, descriptor_, 0);
  if (memory == MAP_FAILED) fail("map shared memory");
  memory_ = static_cast<std::byte*>(memory);
  auto lock = lock_of(rank_);
  if (size_ > 1 && fcntl(descriptor_, F_OFD_SETLK, &lock) != 0) fail("lock shared memory");
}

std::string Segment::handle() const {
  return concat("/proc/", getpid(), "/fd/", descriptor_, ' ', token());
}

RankRegion& Segment::region(int rank) const {
  return reinterpret_cast<RankRegion*>(memory_ + kCacheLine)[rank];
}

bool Segment::is_present(int rank) const {
  auto lock = lock_of(rank);
  return fcntl(descriptor_, F_OFD_GETLK, &lock) != 0 || lock.l_type != F_UNLCK;
}

std::size_t Segment::bytes() const {
  return kCacheLine + sizeof(RankRegion) * static_cast<std::size_t>(size_);
}

std::uint64_t& Segment::token() const { return *reinterpret_cast<std::uint64_t*>(memory_); }

}  // namespace xlaunch::detail::shm
