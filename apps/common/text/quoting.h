#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace xlaunch {

/// Replaces each byte that `needs_escape` by its value in a printf `format`, such as "%%%02X".
std::string escape_bytes(std::string_view text, bool (*needs_escape)(char), const char* format);

std::string in_single_quotes(std::string_view text);

/// The word as any POSIX shell must be given it.
std::string shell_word(std::string_view word);
std::string shell_words(std::vector<std::string> words);

/// For bash, and always on one line: sbatch refuses a script with CRLF, and looks for directives
/// on every line.
std::string bash_word(std::string_view word);
std::string bash_words(std::vector<std::string> words);

}  // namespace xlaunch
