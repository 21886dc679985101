#pragma once

#include "lib/base/file_descriptor.h"
#include "lib/checkpoint/store.h"

namespace xlaunch::store {

/// A private folder on the local disk, where files wait for their upload. It lies under
/// $XDG_CACHE_HOME/xlaunch/spool, since /tmp is often memory. It is deleted with this object or, if
/// the process is killed, by the next Spool on this host. Throws std::system_error.
///
/// To lose nothing when a store is away, each rank writes its part here through the local store,
/// rank 0 adds the manifest, and only then do they `begin`, `upload` and `commit`. If any of that
/// fails, each calls `keep`.
class Spool {
 public:
  Spool();
  Spool(const Spool&) = delete;
  Spool& operator=(const Spool&) = delete;
  ~Spool();

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  /// Moves the files to a folder that nothing clears, and returns it. For s3://bucket/run/NAME that
  /// is $XDG_CACHE_HOME/xlaunch/kept/s3/bucket/run/NAME, so the ranks of a host fill one folder.
  std::filesystem::path keep(const Location& folder_url);

 private:
  std::filesystem::path path_;
  FileDescriptor lock_;
};

}  // namespace xlaunch::store
