#include "lib/base/partial_file.h"

#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <fstream>
#include <random>

#include "lib/base/crc32c.h"
#include "lib/base/text.h"

namespace xlaunch {
namespace fs = std::filesystem;
namespace {

constexpr std::string_view kOwnPrefix = ".xlaunch-";

/// Whether the folder is on a network file system whose locks every host sees.
bool has_shared_locks(const fs::path& folder) {
  struct stat status{};
  if (stat(folder.c_str(), &status) != 0) return false;
  const std::string device = concat(major(status.st_dev), ':', minor(status.st_dev));
  std::ifstream mounts("/proc/self/mountinfo");
  for (std::string line; std::getline(mounts, line);) {
    if (line.find(device) == std::string::npos) continue;
    // ID PARENT DEVICE ... - TYPE SOURCE OPTIONS
    const std::vector<std::string> words = split(line, ' ');
    if (words.size() < 6 || words[2] != device) continue;
    const std::string& type = words[words.size() - 3];
    const auto has = [options = split(words.back(), ',')](std::string_view option) {
      return std::ranges::count(options, option) > 0;
    };
    if (type.starts_with("nfs")) return has("local_lock=none") && !has("nolock");
    return type == "gpfs" || type == "ceph" || (type == "lustre" && has("flock"));
  }
  return false;
}

/// Writers share a prefix only if they see each other's locks, as only then does a free lock mean
/// that the file's writer is dead.
std::string partial_prefix(const fs::path& folder) {
  if (has_shared_locks(folder)) return concat(kOwnPrefix, "partial-shared-");
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  return concat(kOwnPrefix, "partial-", crc32c(host.data(), host.size()), '-');
}

fs::path random_path(const fs::path& folder, std::string_view prefix) {
  return folder / concat(prefix, getpid(), '-', std::random_device()());
}

/// Ignores a file that cannot be removed, such as another user's.
void remove_abandoned(const fs::path& folder, std::string_view prefix) {
  std::error_code error;
  for (fs::directory_iterator item(folder, error); !error && item != fs::directory_iterator();
       item.increment(error)) {
    const fs::path& path = item->path();
    if (!path.filename().native().starts_with(prefix)) continue;
    const FileDescriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
    if (file.is_open() && try_lock_file(file, F_RDLCK) == 0) unlink(path.c_str());
  }
}

std::string link_to(const FileDescriptor& file) { return concat("/proc/self/fd/", file.get()); }

}  // namespace

PartialFile::PartialFile(fs::path folder)
    : folder_(std::move(folder)), prefix_(partial_prefix(folder_)) {
  // An unfinished checkpoint is removed as a whole, and its ranks need not each test all the locks.
  if (!folder_.filename().native().starts_with(kOwnPrefix)) remove_abandoned(folder_, prefix_);
  if (open_unnamed()) return;
  while (!open_named()) unlink(path_.c_str());
}

PartialFile::~PartialFile() {
  file_.close();
  if (!path_.empty()) unlink(path_.c_str());
}

bool PartialFile::open_unnamed() {
  file_ = FileDescriptor(open(folder_.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, DEFFILEMODE));
  // It needs /proc to get a name, and the lock from then until it is renamed.
  return file_.is_open() && access(link_to(file_).c_str(), F_OK) == 0 &&
         try_lock_file(file_, F_WRLCK) == 0;
}

/// False if it must be tried again.
bool PartialFile::open_named() {
  path_ = random_path(folder_, prefix_);
  file_ = FileDescriptor(checked(
      open(path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, DEFFILEMODE), "cannot create"));
  if (prefix_ == kOwnPrefix) return true;
  const int error = try_lock_file(file_, F_WRLCK);
  // On a file system without locks, use a prefix that `remove_abandoned` does not match.
  if (error != 0 && error != EAGAIN && error != EACCES) prefix_ = kOwnPrefix;
  // Until it was locked, another writer could take it for abandoned.
  return error == 0 && access(path_.c_str(), F_OK) == 0;
}

void PartialFile::publish(const fs::path& target) {
  checked(fsync(file_.get()), "cannot sync");
  if (path_.empty()) {
    // A link cannot replace a file, so it needs a hidden name first.
    const fs::path named = random_path(folder_, prefix_);
    checked(linkat(AT_FDCWD, link_to(file_).c_str(), AT_FDCWD, named.c_str(), AT_SYMLINK_FOLLOW),
            "cannot link");
    path_ = named;
    checked(fsync(file_.get()), "cannot sync");  // a file with no link need not survive a power cut
  }
  // Some file systems report errors only on closing. Closing a copy keeps the lock.
  checked(close(checked(fcntl(file_.get(), F_DUPFD_CLOEXEC, 0), "cannot close")), "cannot close");
  checked(rename(path_.c_str(), target.c_str()), "cannot rename");
  path_.clear();
  file_.close();
}

}  // namespace xlaunch
