#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

// A stack as a rank writes it, with no names. Programs are built apart from its readers, which
// skip the lines that they do not know:
//
//   stack crash|throw|sample THREAD_ID main|other
//     /path/of/object+0x1a2b
//   end
namespace xlaunch {

/// Turns such text into lines for the user.
inline constexpr std::string_view kSymbolizer = "xlaunch-symbolize";
inline constexpr unsigned kLongestSymbolizingSeconds = 20;
inline constexpr std::string_view kNoNames =
    "Names and lines need xlaunch-symbolize, which is missing, failed or took too long.";

struct RawFrame {
  std::string object;  // empty for code that was made at run time
  std::uintptr_t offset = 0;
};

struct RawStack {
  bool is_sample = false;  // the launcher asked for it, and the rank went on
  pid_t thread = 0;
  bool is_main = false;  // the thread that created the runtime
  bool is_whole = false;
  std::vector<RawFrame> frames;  // innermost first
  std::string text;              // its own lines
};

std::vector<RawStack> parse_stacks(std::string_view text);

/// Such as libc and the standard library. These two are safe in a signal handler.
bool is_system_object(std::string_view path);
/// Those, and libtorch with what it loads.
bool is_library_object(std::string_view path);

/// "/path/of/object+0x1a2b", as addr2line wants it.
std::string describe_frame(const RawFrame& frame);

}  // namespace xlaunch
