#pragma once

#include <cstddef>
#include <filesystem>
#include <string>

namespace xlaunch {

inline constexpr std::size_t kLargestConfigBytes = std::size_t{1} << 20;
inline constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

/// A config file's text as UTF-8 with "\n" line ends, however an editor saved it. Throws
/// UsageError for what is unreadable, too large or not text, and never waits long on a pipe.
/// `kind` is what those messages call it.
std::string read_config_text(const std::filesystem::path& file,
                             std::string_view kind = "config file");

}  // namespace xlaunch
