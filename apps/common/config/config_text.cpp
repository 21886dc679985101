#include "apps/common/config/config_text.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <boost/algorithm/string/replace.hpp>
#include <boost/nowide/utf/utf.hpp>
#include <cerrno>
#include <chrono>
#include <cstring>

#include "lib/base/error.h"
#include "lib/base/file_descriptor.h"
#include "lib/base/text.h"

namespace xlaunch {
namespace fs = std::filesystem;
namespace {

constexpr std::chrono::seconds kLongestWaitForPipe{2};

[[noreturn]] void refuse(const fs::path& file, std::string_view why) {
  throw UsageError(concat(file.string(), ": ", why));
}

[[noreturn]] void refuse_unreadable(const fs::path& file, std::string_view kind, int error_number) {
  if (error_number == EISDIR) refuse(file, concat("this is a folder; name a ", kind));
  refuse(file,
         concat("cannot read the ", kind, ": ", error_text(error_number),
                error_number == ENOENT && kind == "config file" ? "; `xlaunch config` writes one"
                                                                : ""));
}

std::string read_bytes(const fs::path& file, std::string_view kind) {
  using std::chrono::steady_clock;
  // Without O_NONBLOCK, opening a FIFO waits for a writer.
  const FileDescriptor opened(open(file.c_str(), O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK));
  if (!opened.is_open()) refuse_unreadable(file, kind, errno);
  pollfd input{opened.get(), POLLIN, 0};

  const auto deadline = steady_clock::now() + kLongestWaitForPipe;
  std::string bytes;
  std::array<char, 16384> block{};
  while (bytes.size() <= kLargestConfigBytes) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - steady_clock::now());
    const int ready = poll(&input, 1, std::max(0, static_cast<int>(left.count())));
    if (ready == 0) {
      refuse(file, concat("this is a pipe or a device, and its text did not end within ",
                          kLongestWaitForPipe.count(), " seconds; name a regular file"));
    }
    const ssize_t count = ready > 0 ? read(input.fd, block.data(), block.size()) : -1;
    if (count == 0) return bytes;
    if (count > 0) {
      bytes.append(block.data(), count);
    } else if (errno != EINTR && errno != EAGAIN) {
      refuse_unreadable(file, kind, errno);
    }
  }
  refuse(file, concat("too large for a ", kind, " (the limit is 1 MiB); is it the right file?"));
}

/// Windows PowerShell's `>` and Notepad's "Unicode" write this. `bytes` starts with a BOM.
std::string from_utf16(std::string_view bytes, const fs::path& file) {
  namespace utf = boost::nowide::utf;
  using Utf16 = utf::utf_traits<char16_t>;
  constexpr std::string_view kCutShort = "this UTF-16 text is cut short; save it again as UTF-8";
  std::u16string units(bytes.size() / 2, 0);
  std::memcpy(units.data(), bytes.data(), 2 * units.size());
  if (units.front() != u'\uFEFF') swab(bytes.data(), units.data(), 2 * std::ssize(units));
  std::string text;
  for (auto next = units.begin(); next != units.end();) {
    // A stray low surrogate is left to the file's parser, which may find it in a comment.
    const utf::code_point code =
        Utf16::is_trail(*next) ? *next++ : Utf16::decode(next, units.end());
    if (code == utf::incomplete) refuse(file, kCutShort);
    if (code == utf::illegal) refuse(file, "this UTF-16 text is damaged; save it as UTF-8");
    utf::utf_traits<char>::encode(code, std::back_inserter(text));
  }
  if (bytes.size() % 2 != 0) refuse(file, kCutShort);
  return text;
}

}  // namespace

std::string read_config_text(const fs::path& file, std::string_view kind) {
  std::string text = read_bytes(file, kind);
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) text = from_utf16(text, file);
  if (text.find('\0') != std::string::npos) {
    refuse(file,
           concat("this is not UTF-8 text (it holds NUL bytes); save the ", kind, " as UTF-8"));
  }
  std::string_view body = text;
  while (body.starts_with(kByteOrderMark)) body.remove_prefix(kByteOrderMark.size());
  std::string lines = boost::replace_all_copy(std::string(body), "\r\n", "\n");
  std::ranges::replace(lines, '\r', '\n');
  return lines;
}

}  // namespace xlaunch
