#include "lib/base/atomic_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <utility>

#include "lib/base/error.h"
#include "lib/base/text.h"

namespace xlaunch {
namespace fs = std::filesystem;

fs::path behind_links(const fs::path& file) {
  constexpr int kMaxLinks = 40;
  fs::path target = fs::absolute(file);
  for (int links = 0; fs::is_symlink(target); ++links) {
    if (links == kMaxLinks) {
      throw std::system_error(ELOOP, std::generic_category(), "cannot write " + file.string());
    }
    target = target.parent_path() / fs::read_symlink(target);
  }
  return target;
}

void sync_folder(const fs::path& folder) {
  const FileDescriptor file(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  // EINVAL is how some network file systems say that they have nothing to sync.
  if (file.is_open() && (fsync(file.get()) == 0 || errno == EINVAL)) return;
  const int error = errno;
  throw std::system_error(error, std::generic_category(), "cannot sync " + folder.string());
}

AtomicFile::AtomicFile(fs::path path) : path_(std::move(path)) {
  require_local_path(path_);
  target_ = behind_links(path_);
  try {
    fs::create_directories(target_.parent_path());
    partial_ = std::make_unique<PartialFile>(target_.parent_path());
  } catch (const std::system_error& error) {
    fail(error.code().value());
  }
}

void AtomicFile::fail(int error) const {
  throw std::system_error(error, std::generic_category(), "cannot write " + path_.string());
}

void AtomicFile::write(const void* data, std::size_t bytes) {
  for (const auto* next = static_cast<const char*>(data); bytes > 0;) {
    const ssize_t count = ::write(partial_->descriptor(), next, bytes);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail(errno);
    next += count;
    bytes -= count;
  }
}

void AtomicFile::commit() {
  struct stat old{};
  if (stat(target_.c_str(), &old) == 0 &&
      fchmod(partial_->descriptor(), old.st_mode & ACCESSPERMS) != 0) {
    fail(errno);
  }
  try {
    partial_->publish(target_);
  } catch (const std::system_error& error) {
    fail(error.code().value());
  }
  sync_folder(target_.parent_path());
}

void replace_file(const std::filesystem::path& path, std::string_view text) {
  AtomicFile file(path);
  file.write(text.data(), text.size());
  file.commit();
}

void require_local_path(const std::filesystem::path& path) {
  const std::string& text = path.native();
  const std::size_t colon = text.find("://");
  if (colon == std::string::npos || text.find('/') < colon) return;
  throw UsageError(concat(text,
                          " is a URL, which only a folder of checkpoints can be; give a path in a "
                          "local or mounted folder"));
}

}  // namespace xlaunch
