#include "apps/config/atomic_file.h"

#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>

#include "lib/error.h"
#include "lib/text.h"

namespace xlaunch {
namespace fs = std::filesystem;
namespace {

[[noreturn]] void refuse(const fs::path& file, std::string_view why) {
  throw UsageError(
      concat("cannot write ", file.string(), ": ", why, "; choose another file with --output"));
}

/// Renaming onto a link would replace the link. It may point to a file that does not exist yet.
fs::path behind_links(const fs::path& file) {
  fs::path target = fs::absolute(file);
  while (fs::is_symlink(target)) target = target.parent_path() / fs::read_symlink(target);
  return target;
}

mode_t permissions_for(const fs::path& target) {
  struct stat existing = {};
  if (stat(target.c_str(), &existing) == 0) return existing.st_mode & ACCESSPERMS;
  const mode_t mask = umask(0);
  umask(mask);
  return DEFFILEMODE & ~mask;
}

bool write_all(int descriptor, std::string_view text) {
  while (!text.empty()) {
    const ssize_t count = write(descriptor, text.data(), text.size());
    if (count < 0) return false;
    text.remove_prefix(count);
  }
  return true;
}

/// Holds signals back, so that Ctrl-C cannot leave the temporary file behind.
class DeferredSignals {
 public:
  DeferredSignals() {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before_);
  }
  ~DeferredSignals() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }
  DeferredSignals(const DeferredSignals&) = delete;
  DeferredSignals& operator=(const DeferredSignals&) = delete;

 private:
  sigset_t before_{};
};

}  // namespace

void check_writable(const fs::path& file) {
  std::error_code error;
  const fs::file_status status = fs::status(file, error);
  if (error && error != std::errc::no_such_file_or_directory) refuse(file, error.message());
  if (fs::is_directory(status) || !file.has_filename()) refuse(file, "it is a folder");
  if (fs::exists(status)) {
    if (!fs::is_regular_file(status)) refuse(file, "it is not a regular file");
    if (access(file.c_str(), W_OK) != 0) refuse(file, error_text(errno));
  }
  fs::path folder = behind_links(file).parent_path();
  while (!fs::exists(folder)) folder = folder.parent_path();
  if (access(folder.c_str(), W_OK) != 0) refuse(file, error_text(errno));
}

void write_atomically(const fs::path& file, std::string_view text) {
  check_writable(file);
  const fs::path target = behind_links(file);
  std::error_code error;
  fs::create_directories(target.parent_path(), error);
  if (error) refuse(file, error.message());

  const DeferredSignals deferred;
  std::string temporary = target.parent_path() / ".xlaunch-XXXXXX";
  const int descriptor = mkstemp(temporary.data());
  if (descriptor < 0) refuse(file, error_text(errno));
  const bool is_done = fchmod(descriptor, permissions_for(target)) == 0 &&
                       write_all(descriptor, text) && fsync(descriptor) == 0 &&
                       rename(temporary.c_str(), target.c_str()) == 0;
  const int error_number = errno;
  close(descriptor);
  if (!is_done) {
    unlink(temporary.c_str());
    refuse(file, error_text(error_number));
  }
}

}  // namespace xlaunch
