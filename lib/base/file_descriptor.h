#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <string_view>
#include <system_error>
#include <utility>

namespace xlaunch {

/// The result of a system call; throws if it is negative.
inline int checked(int result, const char* failure) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), failure);
  return result;
}

class FileDescriptor {
 public:
  FileDescriptor() = default;
  explicit FileDescriptor(int number) : number_(number) {}
  FileDescriptor(FileDescriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  FileDescriptor& operator=(FileDescriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~FileDescriptor() { close(); }

  [[nodiscard]] int get() const { return number_; }
  [[nodiscard]] bool is_open() const { return number_ >= 0; }
  void close() {
    if (is_open()) ::close(std::exchange(number_, -1));
  }

 private:
  int number_ = -1;
};

/// Tries for an F_RDLCK or F_WRLCK on the whole file, and returns 0 or the error. The lock belongs
/// to the open file, so it also excludes other threads, and NFS passes it to the server.
inline int try_lock_file(const FileDescriptor& file, short type) {
  struct flock whole{};
  whole.l_type = type;
  whole.l_whence = SEEK_SET;
  return fcntl(file.get(), F_OFD_SETLK, &whole) == 0 ? 0 : errno;
}

struct Pipe {
  FileDescriptor read_end;
  FileDescriptor write_end;
};

inline Pipe make_pipe() {
  std::array<int, 2> ends{};
  checked(pipe2(ends.data(), O_CLOEXEC), "cannot make a pipe");
  return {FileDescriptor(ends[0]), FileDescriptor(ends[1])};
}

/// Unlike a pipe it never fills, so nobody has to read and write at once.
inline FileDescriptor memory_file(std::string_view text) {
  FileDescriptor file(
      checked(memfd_create("xlaunch", MFD_CLOEXEC), "cannot make a file in memory"));
  for (std::size_t done = 0; done < text.size();) {
    const ssize_t count =
        pwrite(file.get(), &text[done], text.size() - done, static_cast<off_t>(done));
    done += checked(static_cast<int>(count), "cannot write to a file in memory");
  }
  return file;
}

}  // namespace xlaunch
