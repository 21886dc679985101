#include "apps/status/log_summary.h"

#include <sys/stat.h>

#include <algorithm>

#include "apps/common/runs/files.h"
#include "lib/base/error.h"
#include "lib/base/text.h"

namespace xlaunch::status {
namespace {

constexpr off_t kLongestLine = 1 << 20;
constexpr off_t kComparedBytes = 4096;

/// Fewer bytes only at the end of the file.
void read_into(std::string& bytes, int file, off_t offset, off_t count) {
  bytes.resize(count);
  off_t done = 0;
  while (done < count) {
    const int got =
        checked(static_cast<int>(pread(file, &bytes[done], count - done, offset + done)), "read");
    if (got == 0) break;
    done += got;
  }
  bytes.resize(done);
}

std::string bytes_before(int file, off_t offset) {
  std::string bytes;
  const off_t count = std::min(offset, kComparedBytes);
  read_into(bytes, file, offset - count, count);
  return bytes;
}

}  // namespace

void LogSummary::update(const std::filesystem::path& path) {
  try {
    // Opened anew each time, which is also when NFS looks for changes.
    const FileDescriptor file = open_to_read(path);
    struct stat about{};
    if (file.is_open() || (errno != ENOENT && errno != ESTALE))
      checked(fstat(checked(file.get(), "open"), &about), "stat");
    if (!S_ISREG(about.st_mode) || about.st_ino != inode_ ||
        bytes_before(file.get(), offset_) != before_offset_)
      *this = LogSummary(most_buckets_);
    if (!S_ISREG(about.st_mode)) return;
    inode_ = about.st_ino;
    file_time_ = modification_time(about);
    read_on(file.get(), about.st_size);
  } catch (const std::system_error& error) {
    if (error.code().value() == ESTALE) return;  // another host has just replaced it
    throw UsageError(concat("cannot read ", path.string(), ": ", error.code().message()));
  }
}

void LogSummary::read_on(int file, off_t size) {
  std::string chunk;
  for (bool is_last = false; !is_last && offset_ < size;) {
    read_into(chunk, file, offset_, std::min(kLongestLine, size - offset_));
    is_last = std::ssize(chunk) < kLongestLine;
    std::string_view rest = chunk;
    for (std::size_t end = 0; (end = rest.find('\n')) != std::string::npos;
         rest.remove_prefix(end + 1)) {
      if (std::exchange(is_in_long_line_, false) || !add_line(rest.substr(0, end)))
        ++damaged_lines_;
    }
    if (std::ssize(rest) == kLongestLine) is_in_long_line_ = true;
    // A last line with no end is still being written, unless it is whole.
    if (is_in_long_line_ || (is_last && add_line(rest))) rest = {};
    const std::string_view used(chunk.data(), chunk.size() - rest.size());
    offset_ += std::ssize(used);
    before_offset_ += used.substr(used.size() - std::min<off_t>(std::ssize(used), kComparedBytes));
    before_offset_.erase(0, before_offset_.size() - std::min(offset_, kComparedBytes));
  }
}

bool LogSummary::add_line(std::string_view text) {
  const MetricsLine* line = parser_.parse(text);
  if (line == nullptr) return trim(text).empty();
  ++lines_;
  if (line->step) step_ = line->step;
  timestamp_ = line->timestamp;
  const std::int64_t now_at = step();
  if (line->timestamp) rate_.add(now_at, *line->timestamp);
  for (const auto& [name, value] : line->members) {
    if (!value) continue;
    if (name >= series_.size()) series_.resize(name + 1, Series(most_buckets_));
    series_[name].add(now_at, *value);
  }
  return true;
}

std::vector<Metric> LogSummary::metrics() const {
  std::vector<Metric> metrics;
  for (std::size_t name = 0; name < series_.size(); ++name) {
    if (!series_[name].buckets().empty()) metrics.push_back({parser_.name(name), &series_[name]});
  }
  return metrics;
}

}  // namespace xlaunch::status
