// TensorBoard's event file: TFRecord frames around a few fields of the Event protocol buffer.
#include <unistd.h>

#include <chrono>
#include <cmath>
#include <optional>
#include <utility>

#include "lib/base/atomic_file.h"
#include "lib/base/crc32c.h"
#include "lib/base/host.h"
#include "lib/base/utf8.h"
#include "runtime/track/metrics_file.h"

namespace xlaunch::detail {
namespace {

template <typename Number>
std::string little_endian(Number value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

std::string varint(std::uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7U) bytes += static_cast<char>(value | 0x80U);
  return bytes + static_cast<char>(value);
}

enum class Wire : std::uint8_t { kVarint = 0, kEightBytes = 1, kSized = 2, kFourBytes = 5 };

std::string field(unsigned number, Wire wire, const std::string& bytes) {
  return varint((number << 3U) | static_cast<unsigned>(wire)) +
         (wire == Wire::kSized ? varint(bytes.size()) : "") + bytes;
}

std::string with_checksum(const std::string& bytes) {
  const std::uint32_t crc = crc32c(bytes.data(), bytes.size());
  return bytes + little_endian<std::uint32_t>(((crc >> 15U) | (crc << 17U)) + 0xa282ead8U);
}

double seconds_now() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

std::string event_record(double time, const std::string& fields) {
  constexpr unsigned kWallTime = 1;
  const std::string event = field(kWallTime, Wire::kEightBytes, little_endian(time)) + fields;
  return with_checksum(little_endian<std::uint64_t>(event.size())) + with_checksum(event);
}

std::string step_field(std::int64_t step) {
  constexpr unsigned kStep = 2;
  return field(kStep, Wire::kVarint, varint(step));
}

std::string scalars_record(const MetricRow& line) {
  constexpr unsigned kSummary = 5;
  constexpr unsigned kValue = 1;
  constexpr unsigned kTag = 1;
  constexpr unsigned kSimpleValue = 2;
  double time = seconds_now();
  std::string summary;
  for (const auto& [name, value] : line.values) {
    if (name != kTimeName) {
      summary += field(
          kValue, Wire::kSized,
          field(kTag, Wire::kSized, repair_utf8(name)) +
              field(kSimpleValue, Wire::kFourBytes, little_endian(static_cast<float>(value))));
    } else if (std::isfinite(value)) {
      time = value;
    }
  }
  return event_record(time, step_field(line.step) + field(kSummary, Wire::kSized, summary));
}

/// Of events.out.tfevents.SECONDS.HOST.PID.xlaunch; none for a file that is no event file.
std::vector<std::string> words_after_tfevents(const std::filesystem::path& file) {
  constexpr std::string_view kPrefix = "events.out.tfevents.";
  const std::string name = file.filename();
  return split(name.starts_with(kPrefix) ? name.substr(kPrefix.size()) : "", '.');
}

bool is_own_event_file(const std::filesystem::path& file) {
  const std::vector<std::string> words = words_after_tfevents(file);
  if (words.size() > 3) return words.back() == "xlaunch" && parse_integer(words[words.size() - 2]);
  // As earlier versions named it.
  return words.size() == 3 && words[1] == "xlaunch" && parse_integer(words[2]);
}

/// Readers take the files in the order of their names, and W&B only those that name its host.
std::filesystem::path next_event_file(const std::filesystem::path& folder) {
  auto seconds = static_cast<std::int64_t>(seconds_now());
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    const std::vector<std::string> words = words_after_tfevents(entry.path());
    if (words.empty() || words[0].size() > 10) continue;
    seconds = std::max(seconds, parse_integer(words[0]).value_or(0) + 1);
  }
  return folder /
         concat("events.out.tfevents.", seconds, '.', host_name(), '.', getpid(), ".xlaunch");
}

/// A Python reader forgets what it has read from this step on. The Rust one forgets a tag's later
/// points when it meets an earlier one.
std::string session_start_record(std::int64_t step) {
  constexpr unsigned kSessionLog = 7;
  constexpr unsigned kStatus = 1;
  constexpr unsigned kStart = 1;
  return event_record(seconds_now(),
                      step_field(step) + field(kSessionLog, Wire::kSized,
                                               field(kStatus, Wire::kVarint, varint(kStart))));
}

std::int64_t count_lines(const std::filesystem::path& file) {
  if (!std::filesystem::is_regular_file(file)) return 0;
  std::ifstream lines(file, std::ios::binary);
  std::int64_t count = 0;
  for (std::string line; std::getline(lines, line);) ++count;
  return count;
}

class EventFile : public Sink {
 public:
  explicit EventFile(std::filesystem::path folder) : folder_(std::move(folder)) {}

  void write(const MetricRow& line) override {
    LogFile& file = file_ ? *file_ : begin_file();
    if (std::exchange(continues_old_files_, false)) file.append(session_start_record(line.step));
    file.append(scalars_record(line));
  }

  /// No event cuts a curve short in every reader, so a new file gets all that the log has kept.
  void keep_first(std::int64_t lines) override {
    const std::filesystem::path log = folder_ / "metrics.jsonl";
    // They may hold the only copy of the lines that the log lacks.
    continues_old_files_ = count_lines(log) < lines;
    if (continues_old_files_) return;
    LogFile& file = begin_file();
    std::string records = session_start_record(0);
    read_rows(log, [&](const MetricRow& line) {
      records += scalars_record(line);
      if (records.size() >= 1U << 20U) file.append(std::exchange(records, ""));
    });
    file.append(records);
    // Not removed: a Python reader would wait for ever for the file that it was reading.
    for (const auto& entry : std::filesystem::directory_iterator(folder_)) {
      if (entry.path() != file.path() && is_own_event_file(entry.path()) && !entry.is_symlink() &&
          entry.is_regular_file() && entry.file_size() > 0)
        replace_file(entry.path(), "");
    }
  }

 private:
  LogFile& begin_file() {
    constexpr unsigned kFileVersion = 3;
    LogFile& file = file_.emplace(next_event_file(folder_));
    file.append(event_record(seconds_now(), field(kFileVersion, Wire::kSized, "brain.Event:2")));
    return file;
  }

  std::filesystem::path folder_;
  std::optional<LogFile> file_;
  bool continues_old_files_ = false;  // until the next line
};

}  // namespace

std::unique_ptr<Sink> open_tensorboard(const std::filesystem::path& folder) {
  return std::make_unique<EventFile>(folder);
}

}  // namespace xlaunch::detail
