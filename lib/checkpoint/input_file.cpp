#include "lib/checkpoint/input_file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "lib/base/crc32c.h"
#include "lib/base/local_path.h"
#include "lib/base/text.h"
#include "lib/checkpoint/tensor_info.h"

namespace xlaunch::store {

InputFile::InputFile(std::filesystem::path path) : path_(std::move(path)) {
  require_local_path(path_);
  // Without O_NONBLOCK, a named pipe would block us before we could refuse it.
  descriptor_ = FileDescriptor(open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status{};
  if (descriptor_.get() < 0 || fstat(descriptor_.get(), &status) != 0) fail();
  if (!S_ISREG(status.st_mode)) damaged("it is not a regular file");
  bytes_ = status.st_size;
}

void InputFile::damaged(const std::string& why) const {
  throw DamagedError(path_.string() + ": " + why);
}

void InputFile::fail() const {
  const int error = errno;
  if (error == EACCES || error == EPERM || error == EMFILE || error == ENFILE || error == ENOMEM) {
    throw std::system_error(error, std::generic_category(), "cannot read " + path_.string());
  }
  damaged(error == ENOENT ? "it is missing" : "it cannot be read: " + error_text(error));
}

void InputFile::read(std::uint64_t offset, std::uint64_t bytes, void* out) const {
  for (auto* next = static_cast<char*>(out); bytes > 0;) {
    const ssize_t count = pread(descriptor_.get(), next, bytes, static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail();
    if (count == 0) damaged(concat("it ends before byte ", offset + bytes));
    next += count;
    offset += count;
    bytes -= count;
  }
}

std::uint32_t InputFile::checksum() const {
  constexpr std::uint64_t kChunkBytes = 1U << 20U;
  std::vector<char> chunk(std::min(bytes_, kChunkBytes));
  std::uint32_t crc = 0;
  for (std::uint64_t offset = 0; offset < bytes_; offset += kChunkBytes) {
    const std::uint64_t count = std::min(bytes_ - offset, kChunkBytes);
    read(offset, count, chunk.data());
    crc = crc32c(chunk.data(), count, crc);
  }
  return crc;
}

}  // namespace xlaunch::store
