// The three functions that Boost.Process's headers need from its shared library. That library loads
// Boost.Regex and ICU, 38 MB that the launcher would have to be shipped with and page in.
#include <dirent.h>
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <boost/process/v2/error.hpp>
#include <boost/process/v2/posix/detail/close_handles.hpp>

#include "lib/base/text.h"

namespace boost::process::inline v2 {

// Neither kind of error can come from starting a process.
const error_category& error::get_utf8_category() { return system_category(); }
const error_category& error::get_exit_code_category() { return system_category(); }

/// Runs between fork and exec. Beyond the standard streams, Boost wants to keep only its own error
/// pipe, and that should close at exec like the rest.
void posix::detail::close_all(const std::vector<int>& /*whitelist*/, error_code& ec) {
  constexpr long kCloseRange = 436;  // on every architecture, from Linux 5.11 with this flag
  constexpr unsigned kAtExec = 4;
  if (syscall(kCloseRange, STDERR_FILENO + 1, ~0U, kAtExec) == 0) return;
  DIR* open_files = opendir("/proc/self/fd");
  if (open_files == nullptr) {
    ec.assign(errno, system_category());
    return;
  }
  while (const dirent* entry = readdir(open_files)) {  // NOLINT(concurrency-mt-unsafe): one thread
    const auto descriptor = xlaunch::parse_integer(entry->d_name).value_or(-1);
    if (descriptor > STDERR_FILENO) fcntl(static_cast<int>(descriptor), F_SETFD, FD_CLOEXEC);
  }
  closedir(open_files);
}

}  // namespace boost::process::inline v2
