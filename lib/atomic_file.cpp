#include "lib/atomic_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <random>
#include <system_error>
#include <utility>

#include "lib/text.h"

namespace xlaunch {
namespace fs = std::filesystem;

fs::path behind_links(const fs::path& file) {
  constexpr int kMostLinks = 40;
  fs::path target = fs::absolute(file);
  for (int links = 0; fs::is_symlink(target); ++links) {
    if (links == kMostLinks) {
      throw std::system_error(ELOOP, std::generic_category(), "cannot write " + file.string());
    }
    target = target.parent_path() / fs::read_symlink(target);
  }
  return target;
}

void sync_folder(const fs::path& folder) {
  const int descriptor = open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  // Some network file systems have nothing to sync, and say so.
  const bool is_done = descriptor >= 0 && (fsync(descriptor) == 0 || errno == EINVAL);
  const int error = errno;
  if (descriptor >= 0) close(descriptor);
  if (!is_done) {
    throw std::system_error(error, std::generic_category(), "cannot sync " + folder.string());
  }
}

AtomicFile::AtomicFile(fs::path path) : path_(std::move(path)), target_(behind_links(path_)) {
  std::error_code error;
  fs::create_directories(target_.parent_path(), error);
  if (error) throw std::system_error(error, "cannot write " + path_.string());
  temporary_ = target_.parent_path() / concat(".xlaunch-", getpid(), '-', std::random_device()());
  descriptor_ = open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, DEFFILEMODE);
  if (descriptor_ < 0) fail();
}

AtomicFile::~AtomicFile() {
  if (descriptor_ >= 0) close(descriptor_);
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void AtomicFile::fail() const {
  throw std::system_error(errno, std::generic_category(), "cannot write " + path_.string());
}

void AtomicFile::write(const void* data, std::size_t bytes) {
  for (const auto* next = static_cast<const char*>(data); bytes > 0;) {
    const ssize_t count = ::write(descriptor_, next, bytes);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail();
    next += count;
    bytes -= count;
  }
}

void AtomicFile::commit() {
  struct stat old{};
  if (stat(target_.c_str(), &old) == 0 && fchmod(descriptor_, old.st_mode & ACCESSPERMS) != 0)
    fail();
  if (fsync(descriptor_) != 0 || close(std::exchange(descriptor_, -1)) != 0) fail();
  if (rename(temporary_.c_str(), target_.c_str()) != 0) fail();
  temporary_.clear();
  sync_folder(target_.parent_path());
}

void replace_file(const std::filesystem::path& path, std::string_view text) {
  AtomicFile file(path);
  file.write(text.data(), text.size());
  file.commit();
}

}  // namespace xlaunch
