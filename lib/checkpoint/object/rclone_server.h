#pragma once

#include <mutex>

#include "lib/base/tied_process.h"
#include "lib/checkpoint/spool.h"

namespace xlaunch::store {

/// `rclone rcd` on a Unix socket in a private folder. It starts when it is first needed, and again
/// if it has ended: a scheduler's SIGTERM goes to every process of a job. Thread-safe.
class RcloneServer {
 public:
  enum class Priority : std::uint8_t { kNormal, kLowest };

  /// Throws UsageError if there is no rclone.
  RcloneServer(Environment environment, Priority priority);

  /// A socket that does not block. It is closed if the server should be asked again later.
  FileDescriptor connect();

 private:
  [[nodiscard]] FileDescriptor try_to_connect() const;
  FileDescriptor start();

  std::filesystem::path program_;
  Environment environment_;
  Priority priority_;
  std::mutex mutex_;
  std::optional<Spool> folder_;
  FileDescriptor open_folder_;  // a socket's path must be short, so it leads through this
  std::optional<TiedProcess> process_;
};

}  // namespace xlaunch::store
