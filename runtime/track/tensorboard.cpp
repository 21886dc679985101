// TensorBoard's event file: TFRecord frames around a few fields of the Event protocol buffer.
#include <unistd.h>

#include <chrono>
#include <utility>

#include "lib/base/crc32c.h"
#include "runtime/track/log_file.h"
#include "runtime/track/sinks.h"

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

class EventFile : public Sink {
 public:
  explicit EventFile(const std::filesystem::path& folder)
      : file_(folder / concat("events.out.tfevents.", static_cast<std::int64_t>(seconds_now()),
                              ".xlaunch.", getpid())) {
    constexpr unsigned kFileVersion = 3;
    append_event(field(kFileVersion, Wire::kSized, "brain.Event:2"));
  }

  void write(const MetricRow& line) override {
    constexpr unsigned kStep = 2;
    constexpr unsigned kSummary = 5;
    constexpr unsigned kValue = 1;
    constexpr unsigned kTag = 1;
    constexpr unsigned kSimpleValue = 2;
    if (std::exchange(starts_again_, false)) {
      // Makes TensorBoard forget what earlier files say from this step on.
      constexpr unsigned kSessionLog = 7;
      constexpr unsigned kStatus = 1;
      constexpr unsigned kStart = 1;
      append_event(field(kStep, Wire::kVarint, varint(line.step)) +
                   field(kSessionLog, Wire::kSized, field(kStatus, Wire::kVarint, varint(kStart))));
    }
    std::string summary;
    for (const auto& [name, value] : line.values) {
      summary +=
          field(kValue, Wire::kSized,
                field(kTag, Wire::kSized, name) + field(kSimpleValue, Wire::kFourBytes,
                                                        little_endian(static_cast<float>(value))));
    }
    append_event(field(kStep, Wire::kVarint, varint(line.step)) +
                 field(kSummary, Wire::kSized, summary));
  }

  void keep_first(std::int64_t /*lines*/) override { starts_again_ = true; }

 private:
  void append_event(const std::string& fields) {
    constexpr unsigned kWallTime = 1;
    const std::string event =
        field(kWallTime, Wire::kEightBytes, little_endian(seconds_now())) + fields;
    file_.append(with_checksum(little_endian<std::uint64_t>(event.size())) + with_checksum(event));
  }

  LogFile file_;
  bool starts_again_ = false;
};

}  // namespace

std::unique_ptr<Sink> open_tensorboard(const std::filesystem::path& folder) {
  return std::make_unique<EventFile>(folder);
}

}  // namespace xlaunch::detail
