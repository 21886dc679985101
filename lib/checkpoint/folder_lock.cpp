#include "lib/checkpoint/folder_lock.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <system_error>
#include <thread>

#include "lib/base/atomic_file.h"
#include "lib/base/error.h"
#include "lib/base/host.h"
#include "lib/base/text.h"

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

bool try_lock(const FileDescriptor& file, const fs::path& folder) {
  const int error = try_lock_file(file, F_WRLCK);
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

FolderLock::FolderLock(const fs::path& folder, std::string_view activity)
    : descriptor_(open_lock_file(folder)) {
  // Counted in pauses, so that time spent suspended does not count.
  for (auto waited = 0 * kPollInterval; !try_lock(descriptor_, folder); waited += kPollInterval) {
    if (waited >= kTimeout) {
      throw UsageError(concat(read_holder(descriptor_.get()), " is ", activity, ' ',
                              folder.string(), "; stop that job, or choose another folder"));
    }
    std::this_thread::sleep_for(kPollInterval);
  }
  write_holder(descriptor_.get());
}

}  // namespace xlaunch::store
