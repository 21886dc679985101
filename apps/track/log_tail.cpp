#include "apps/track/log_tail.h"

#include <fstream>
#include <utility>

#include "lib/base/error.h"
#include "lib/base/text.h"

namespace xlaunch::track {

LogTail::Lines LogTail::read(bool has_writer_ended) {
  constexpr std::streamoff kMostBytes = 1 << 19;
  Lines lines;
  if (!std::filesystem::is_regular_file(file_)) return lines;
  // Opened each time, which also makes NFS look for changes.
  std::ifstream file(file_, std::ios::binary);
  if (!file && errno != ENOENT && errno != ESTALE)
    throw UsageError(concat("cannot read ", file_.string(), ": ", error_text(errno)));
  std::string text;
  std::streamoff place = 0;
  if (last_line_at_ >= 0) {
    if (!std::getline(file.seekg(last_line_at_), text) || text != last_line_)
      return {.is_cut = true};
    place = last_line_at_ + std::ssize(text) + 1;
  }
  const std::streamoff limit = place + kMostBytes;
  while (place < limit && std::getline(file, text) && (has_writer_ended || !file.eof())) {
    last_line_at_ = std::exchange(place, place + std::ssize(text) + 1);
    lines.texts.push_back(text);
  }
  if (!lines.texts.empty()) last_line_ = lines.texts.back();
  lines.has_more = place >= limit;
  return lines;
}

}  // namespace xlaunch::track
