#pragma once

#include <sys/stat.h>

#include <filesystem>

#include "lib/base/file_descriptor.h"

namespace xlaunch {

/// It does not wait for the writer of a named pipe.
inline FileDescriptor open_to_read(const std::filesystem::path& path) {
  return FileDescriptor(open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
}

/// Only asks. Taking the lock, however briefly, could keep a starting run from getting it.
inline bool is_locked(const std::filesystem::path& path) {
  const FileDescriptor file = open_to_read(path);
  struct flock whole{.l_type = F_RDLCK, .l_whence = SEEK_SET};
  return fcntl(file.get(), F_OFD_GETLK, &whole) == 0 && whole.l_type != F_UNLCK;
}

/// In seconds since 1970.
inline double modification_time(const struct stat& about) {
  return static_cast<double>(about.st_mtim.tv_sec) +
         static_cast<double>(about.st_mtim.tv_nsec) / 1e9;
}

/// 0 for a missing file.
inline double modification_time(const std::filesystem::path& path) {
  struct stat about{};
  return stat(path.c_str(), &about) == 0 ? modification_time(about) : 0;
}

}  // namespace xlaunch
