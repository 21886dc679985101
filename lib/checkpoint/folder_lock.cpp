#include "lib/checkpoint/folder_lock.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <system_error>
#include <thread>

#include "lib/base/atomic_file.h"
#include "lib/base/crc32c.h"
#include "lib/base/error.h"
#include "lib/base/host.h"
#include "lib/base/text.h"
#include "lib/checkpoint/store.h"

namespace xlaunch::store {
namespace fs = std::filesystem;
namespace {

// A restarted job can come before the kernel has finished ending its predecessor.
constexpr std::chrono::seconds kTimeout(3);
constexpr std::chrono::milliseconds kPollInterval(10);

void create_folders_durably(const fs::path& folder) {
  if (fs::is_directory(folder)) return;
  create_folders_durably(folder.parent_path());
  if (mkdir(folder.c_str(), ACCESSPERMS) != 0) {
    const int error = errno;
    if (fs::is_directory(folder)) return;
    throw std::system_error(error, std::generic_category(),
                            "cannot make the folder " + folder.string());
  }
  sync_folder(folder.parent_path());
}

FileDescriptor open_lock_file(const fs::path& folder) {
  require_local_path(folder);
  create_folders_durably(fs::absolute(folder));
  const fs::path path = folder / ".xlaunch-lock";
  FileDescriptor file(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, DEFFILEMODE));
  if (file.get() < 0) {
    throw std::system_error(errno, std::generic_category(), "cannot write " + path.string());
  }
  return file;
}

/// A length of 0 reaches to the end.
struct flock lock_range(short type, off_t start, off_t length) {
  return {.l_type = type, .l_whence = SEEK_SET, .l_start = start, .l_len = length};
}

/// Each job has a range of the file, and each of its attempts locks one byte of that. A lock
/// anywhere else is another job's. Returns 0 or the error.
int try_lock_for(const JobAttempt& attempt, const FileDescriptor& file) {
  constexpr off_t kJobBytes = off_t{1} << 32;
  const off_t job = kJobBytes * (1 + crc32c(attempt.job.data(), attempt.job.size()) / 4);
  struct flock own =
      lock_range(F_WRLCK, job + crc32c(&attempt.generation, sizeof attempt.generation), 1);
  if (fcntl(file.get(), F_OFD_SETLK, &own) != 0) return errno;
  for (struct flock others :
       {lock_range(F_WRLCK, 0, job), lock_range(F_WRLCK, job + kJobBytes, 0)}) {
    if (fcntl(file.get(), F_OFD_GETLK, &others) != 0) return errno;
    if (others.l_type == F_UNLCK) continue;
    own.l_type = F_UNLCK;
    return fcntl(file.get(), F_OFD_SETLK, &own) == 0 ? EAGAIN : errno;
  }
  return 0;
}

bool try_lock(const FileDescriptor& file, const fs::path& folder, const JobAttempt& attempt) {
  const int error =
      attempt.job.empty() ? try_lock_file(file, F_WRLCK) : try_lock_for(attempt, file);
  if (error == 0) return true;
  if (error == EAGAIN || error == EACCES || error == EINTR) return false;
  throw UsageError(concat("the file system of ", folder.string(), " gives no file locks (",
                          error_text(error),
                          "), so two jobs could overwrite each other's checkpoints; choose "
                          "another folder, or mount it with locks (on Lustre, -o flock)"));
}

std::string read_holder(int descriptor) {
  std::array<char, 300> note{};
  const ssize_t count = pread(descriptor, note.data(), note.size() - 1, 0);
  return count > 0 ? std::string(trim(note.data())) : "another process";
}

/// Errors are ignored: the note only serves a message, and a full disk must not prevent a resume.
void write_holder(int descriptor) {
  const std::string note = concat("pid ", getpid(), " on ", host_name(), '\n');
  if (ftruncate(descriptor, 0) != 0) return;
  [[maybe_unused]] const ssize_t count = pwrite(descriptor, note.data(), note.size(), 0);
  fdatasync(descriptor);  // for readers on other nodes
}

}  // namespace

FolderLock::FolderLock(const fs::path& folder, std::string_view activity, const JobAttempt& attempt)
    : descriptor_(open_lock_file(folder)) {
  // Counted in pauses, so that time spent suspended does not count.
  for (auto waited = 0 * kPollInterval; !try_lock(descriptor_, folder, attempt);
       waited += kPollInterval) {
    if (waited >= kTimeout) {
      throw LockedError(concat(read_holder(descriptor_.get()), " is ", activity, ' ',
                               folder.string(), "; stop that job, or choose another folder"));
    }
    std::this_thread::sleep_for(kPollInterval);
  }
  write_holder(descriptor_.get());
}

}  // namespace xlaunch::store
