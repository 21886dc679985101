#include "lib/checkpoint/object/folder_record.h"

#include <algorithm>
#include <iomanip>
#include <random>

#include "lib/base/error.h"
#include "lib/base/text.h"

namespace xlaunch::store {
namespace {

constexpr std::array<std::string_view, 5> kUnlistedWords = {"saving", "deleting", "deleted",
                                                            "retired", "damaged"};
constexpr int kCountDigits = 10;
constexpr int kRandomDigits = 16;
constexpr std::size_t kEpochLength = kCountDigits + 1 + kRandomDigits;

std::string padded_count(std::int64_t count) {
  return concat(std::setfill('0'), std::setw(kCountDigits), count);
}

std::int64_t count_of_epoch(const std::string& epoch) {
  return parse_integer(epoch.substr(0, kCountDigits)).value_or(0);
}

FolderRecord parse_record(const json::Value& value) {
  if (json::member(value, "version") != 1) throw json::Error("it is of a later version of xlaunch");
  FolderRecord record{{json::member(value, "job").get<std::string>(),
                       json::member(value, "generation").get<std::int64_t>()},
                      json::member(value, "host").get<std::string>(),
                      json::member(value, "pid").get<std::int64_t>(),
                      json::member(value, "pid_space").get<std::string>(),
                      json::member(value, "serial").get<std::int64_t>()};
  for (const auto& [name, word] :
       json::member(value, "unlisted").get<std::map<std::string, std::string>>()) {
    const auto* found = std::ranges::find(kUnlistedWords, word);
    if (found == kUnlistedWords.end() || name.empty() || name.find('/') != std::string::npos)
      throw json::Error(concat(quote(name), " cannot be ", quote(word)));
    record.unlisted[name] = static_cast<Unlisted>(found - kUnlistedWords.begin());
  }
  return record;
}

}  // namespace

std::string FolderRecord::to_text() const {
  json::Object words;
  for (const auto& [name, why] : unlisted)
    words[name] = std::string(kUnlistedWords.at(static_cast<std::size_t>(why)));
  return json::write({{"version", 1},
                      {"job", attempt.job},
                      {"generation", attempt.generation},
                      {"host", host},
                      {"pid", pid},
                      {"pid_space", pid_space},
                      {"serial", serial},
                      {"unlisted", words}});
}

std::optional<FolderRecord> FolderRecord::read(ObjectClient& client, const Location& file) {
  const auto text = client.read_text(file);
  if (!text) return std::nullopt;
  try {
    return parse_record(json::parse(*text));
  } catch (const json::Error& error) {
    throw UsageError(concat("cannot use ", file.string(), ": ", error.what(), "; delete ",
                            file.parent_path().string(), " while no job runs"));
  }
}

RecordListing::RecordListing(ObjectClient& client, const Location& folder) {
  for (const Store::Child& child : client.list(folder / kRecordsFolder)) {
    const std::string epoch = epoch_of(child.name);
    if (epoch.size() != kEpochLength || count_of_epoch(epoch) < 1) continue;
    if (child.name == heartbeat_name(epoch)) heartbeats.push_back(child.name);
    if (child.name.starts_with("record-") && child.name.size() == record_name(epoch, 0).size())
      records.push_back(child.name);
  }
  std::ranges::sort(heartbeats);
  std::ranges::sort(records);
}

// What replaces an object sorts after it, so even a listing that is no snapshot has one of the two.
std::string RecordListing::heartbeat_name(const std::string& epoch) { return "holder-" + epoch; }

std::string RecordListing::record_name(const std::string& epoch, std::int64_t serial) {
  return concat("record-", epoch, '-', padded_count(serial));
}

std::string RecordListing::epoch_of(const std::string& name) {
  return name.substr(name.find('-') + 1, kEpochLength);
}

std::string RecordListing::recorded_epoch() const {
  return records.empty() ? "" : epoch_of(records.back());
}

std::vector<std::string> RecordListing::claims() const {
  std::vector<std::string> epochs;
  for (const std::string& name : heartbeats) {
    if (epoch_of(name) >= recorded_epoch()) epochs.push_back(epoch_of(name));
  }
  return epochs;
}

bool RecordListing::has_claim_after(const std::string& epoch) const {
  return !heartbeats.empty() && epoch_of(heartbeats.back()) > epoch;
}

std::string RecordListing::new_epoch() const {
  const std::string highest = claims().empty() ? recorded_epoch() : claims().back();
  std::random_device random;
  return concat(padded_count(count_of_epoch(highest) + 1), '-', std::hex, std::setfill('0'),
                std::setw(kRandomDigits), std::uniform_int_distribution<std::uint64_t>()(random));
}

std::pair<FolderRecord, RecordListing> read_newest_record(ObjectClient& client,
                                                          const Location& folder) {
  for (std::string gone;;) {
    const RecordListing listing(client, folder);
    if (listing.records.empty()) return {{}, listing};
    const Location file = folder / kRecordsFolder / listing.records.back();
    if (const auto record = FolderRecord::read(client, file)) return {*record, listing};
    if (std::exchange(gone, file) == file.native()) {
      throw std::system_error(std::make_error_code(std::errc::io_error),
                              concat("the store lists ", gone, ", but does not have it"));
    }
  }
}

}  // namespace xlaunch::store
