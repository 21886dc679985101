#include "apps/config/output_file.h"

#include <unistd.h>

#include <cerrno>
#include <csignal>

#include "lib/base/atomic_file.h"
#include "lib/base/error.h"
#include "lib/base/text.h"

namespace xlaunch {
namespace fs = std::filesystem;
namespace {

[[noreturn]] void refuse(const fs::path& file, std::string_view why) {
  throw UsageError(
      concat("cannot write ", file.string(), ": ", why, "; choose another file with --output"));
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
  require_local_path(file);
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
  const DeferredSignals deferred;
  try {
    replace_file(file, text);
  } catch (const std::system_error& error) {
    refuse(file, error.code().message());
  }
}

}  // namespace xlaunch
