#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <string>

#include "lib/base/partial_file.h"

namespace xlaunch {

/// A file that a reader sees whole or not at all, even after a power cut. It makes missing folders,
/// writes through a symbolic link, and keeps an existing file's permissions. Throws
/// std::system_error, whose message names the file, and UsageError for a URL.
class AtomicFile {
 public:
  explicit AtomicFile(std::filesystem::path path);

  void write(const void* data, std::size_t bytes);
  /// Until then, the old file is left alone.
  void commit();

 private:
  [[noreturn]] void fail(int error) const;

  std::filesystem::path path_;
  std::filesystem::path target_;
  std::unique_ptr<PartialFile> partial_;
};

/// An AtomicFile with this text.
void replace_file(const std::filesystem::path& path, std::string_view text);

/// Follows symbolic links to the file that a write would change, which need not exist yet.
std::filesystem::path behind_links(const std::filesystem::path& file);

/// Makes the folder's entries durable. Throws std::system_error.
void sync_folder(const std::filesystem::path& folder);

/// Throws UsageError for a URL such as s3://bucket/run, which the file system would take for a
/// folder named "s3:". Call it before the path is made absolute or normal.
void require_local_path(const std::filesystem::path& path);

}  // namespace xlaunch
