#pragma once

#include <cstddef>
#include <filesystem>
#include <string>

namespace xlaunch {

/// A file that a reader sees whole or not at all, even after a power cut. It makes missing folders,
/// writes through a symbolic link, and keeps an existing file's permissions. Throws
/// std::system_error, whose message names the file.
class AtomicFile {
 public:
  explicit AtomicFile(std::filesystem::path path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  /// Leaves the old file alone, unless `commit` was called.
  ~AtomicFile();

  void write(const void* data, std::size_t bytes);
  void commit();

 private:
  [[noreturn]] void fail() const;

  std::filesystem::path path_;
  std::filesystem::path target_;
  std::string temporary_;
  int descriptor_ = -1;
};

/// An AtomicFile with this text.
void replace_file(const std::filesystem::path& path, std::string_view text);

/// Renaming onto a link would replace the link. It may point to a file that does not exist yet.
std::filesystem::path behind_links(const std::filesystem::path& file);

/// Makes the folder's entries durable. Throws std::system_error.
void sync_folder(const std::filesystem::path& folder);

}  // namespace xlaunch
