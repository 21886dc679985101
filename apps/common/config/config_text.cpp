#include "apps/common/config/config_text.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>

#include "lib/base/error.h"
#include "lib/base/file_descriptor.h"
#include "lib/base/text.h"
#include "lib/base/utf8.h"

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

/// Windows PowerShell's `>` and Notepad's "Unicode" write this. `bytes` opens with the mark.
std::string from_utf16(std::string_view bytes, const fs::path& file) {
  const std::size_t high_byte = bytes.starts_with('\xFE') ? 0 : 1;
  const auto next_unit = [&]() -> char32_t {
    if (bytes.size() < 2) refuse(file, "this UTF-16 text is cut short; save it again as UTF-8");
    const char32_t unit = static_cast<unsigned char>(bytes[high_byte]) * 256U +
                          static_cast<unsigned char>(bytes[1 - high_byte]);
    bytes.remove_prefix(2);
    return unit;
  };
  std::string text;
  while (!bytes.empty()) {
    char32_t code = next_unit();
    if ((code & 0xFC00) == 0xD800) {
      const char32_t low = next_unit();
      if ((low & 0xFC00) != 0xDC00) refuse(file, "this UTF-16 text is damaged; save it as UTF-8");
      code = 0x10000 + ((code & 0x3FF) << 10 | (low & 0x3FF));
    }
    append_utf8(text, code);
  }
  return text;
}

std::string with_plain_line_ends(std::string_view text) {
  std::string plain;
  plain.reserve(text.size());
  char previous = '\0';
  for (const char c : text) {
    if (c != '\n' || previous != '\r') plain += c == '\r' ? '\n' : c;
    previous = c;
  }
  return plain;
}

}  // namespace

std::string read_config_text(const fs::path& file, std::string_view kind) {
  std::string text = read_bytes(file, kind);
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) text = from_utf16(text, file);
  if (text.find('\0') != std::string::npos) {
    refuse(file,
           concat("this is not UTF-8 text (it holds NUL bytes); save the ", kind, " as UTF-8"));
  }
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  std::string_view body = text;
  while (body.starts_with(kByteOrderMark)) body.remove_prefix(kByteOrderMark.size());
  return with_plain_line_ends(body);
}

}  // namespace xlaunch
