#include "runtime/checkpoint/log_copy.h"

#include <fstream>
#include <iomanip>

#include "lib/base/crc32c.h"
#include "lib/base/text.h"
#include "runtime/checkpoint/checkpoint_reader.h"
#include "runtime/checkpoint/tensor_types.h"

namespace xlaunch::detail {
namespace {

constexpr std::uint64_t kLogPartBytes = 1U << 20U;
constexpr const char* kLogEndName = "run/metrics";
constexpr const char* kLogPartsKey = "metrics_parts";

std::string log_part_name(std::size_t index, std::uint32_t checksum) {
  return concat("metrics-", std::setfill('0'), std::setw(5), index, '-', std::hex, std::setw(8),
                checksum, ".part");
}

/// The last may be short.
std::string read_log_part(const store::InputFile& file, std::size_t index) {
  std::string text(std::min(kLogPartBytes, file.bytes() - index * kLogPartBytes), '\0');
  file.read(index * kLogPartBytes, text.size(), text.data());
  return text;
}

std::uint32_t checksum_of_text(const std::string& text) { return crc32c(text.data(), text.size()); }

}  // namespace

void LogUploader::add_to(Snapshot& snapshot, const store::InputFile& log) {
  checksums_.clear();
  while (checksums_.size() < log.bytes() / kLogPartBytes)
    checksums_.push_back(checksum_of_text(read_log_part(log, checksums_.size())));
  snapshot.manifest.state[kLogPartsKey] = checksums_;
  snapshot.add_own(kLogEndName, bytes_tensor(read_log_part(log, checksums_.size())));
}

void LogUploader::upload(const store::InputFile& log, store::Store& store,
                         const store::Location& folder) {
  if (stored_.empty() && !checksums_.empty()) {
    for (const auto& child : store.list(folder)) stored_.insert(child.name);
  }
  for (std::size_t index = 0; index < checksums_.size(); ++index) {
    const std::string name = log_part_name(index, checksums_[index]);
    if (stored_.contains(name)) continue;
    const std::string text = read_log_part(log, index);
    const auto part = store.write(folder / name);
    part->write(text.data(), text.size());
    part->commit();
    stored_.insert(name);
  }
}

std::optional<std::string> read_log_copy(const store::Checkpoint& checkpoint,
                                         const store::Store& store,
                                         const std::filesystem::path& local_log) {
  const CheckpointReader stored(checkpoint);
  if (!stored.has(kLogEndName)) return std::nullopt;
  const auto checksums = stored.manifest().state.at(kLogPartsKey).get<std::vector<std::uint32_t>>();
  std::ifstream local;
  if (std::filesystem::is_regular_file(local_log)) local.open(local_log, std::ios::binary);
  std::string text;
  for (std::size_t index = 0; index < checksums.size(); ++index) {
    std::string part(kLogPartBytes, '\0');
    if (!local.read(part.data(), kLogPartBytes) || checksum_of_text(part) != checksums[index]) {
      const auto file =
          store.read(checkpoint.path().parent_path() / log_part_name(index, checksums[index]));
      part = read_log_part(*file, 0);
      if (checksum_of_text(part) != checksums[index])
        file->damaged("it does not match its checksum");
    }
    text += part;
  }
  return text + tensor_bytes(stored.whole(kLogEndName));
}

}  // namespace xlaunch::detail
