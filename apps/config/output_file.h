#pragma once

#include <filesystem>
#include <string_view>

namespace xlaunch {

/// Throws the UsageError that `write_atomically` would, as far as that is known without writing.
void check_writable(const std::filesystem::path& file);

/// A reader sees the old text or the new one, never a part. Makes missing folders, writes through
/// a symbolic link, and keeps an existing file's permissions. Throws UsageError.
void write_atomically(const std::filesystem::path& file, std::string_view text);

}  // namespace xlaunch
