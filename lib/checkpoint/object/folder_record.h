#pragma once

#include <map>

#include "lib/checkpoint/object/object_client.h"

/// What a folder of checkpoints in a bucket keeps under .xlaunch/. docs/checkpoint-format.md has
/// the protocol.
namespace xlaunch::store {

inline constexpr const char* kRecordsFolder = ".xlaunch";

/// Why a name is not in the listing.
enum class Unlisted : std::uint8_t {
  kSaving,
  kDeleting,
  /// Some stores go on listing a folder that has lost its last file.
  kDeleted,
  /// A save or a deletion was cut short. Its requests may still arrive, so the name is never
  /// reused.
  kRetired,
  kDamaged,
};
using UnlistedNames = std::map<std::string, Unlisted>;

/// The text of both a holder's heartbeat and its records.
struct FolderRecord {
  JobAttempt attempt;
  std::string host;
  std::int64_t pid = 0;
  std::string pid_space;  // equal where pids mean the same processes
  std::int64_t serial = 0;
  UnlistedNames unlisted;

  [[nodiscard]] std::string to_text() const;
  /// Nothing if it has gone.
  static std::optional<FolderRecord> read(ObjectClient& client, const Location& file);
};

/// One listing of .xlaunch/. An epoch is one holder's time with the lock, and has a name such as
/// 0000000007-5f3a09c1d2e4b678. Later ones sort higher.
struct RecordListing {
  RecordListing(ObjectClient& client, const Location& folder);

  static std::string heartbeat_name(const std::string& epoch);
  static std::string record_name(const std::string& epoch, std::int64_t serial);
  /// Of either kind of name.
  static std::string epoch_of(const std::string& name);

  /// The epoch of the record that counts, or "".
  [[nodiscard]] std::string recorded_epoch() const;
  /// The epochs with a heartbeat that no record has superseded.
  [[nodiscard]] std::vector<std::string> claims() const;
  [[nodiscard]] bool has_claim_after(const std::string& epoch) const;
  /// A name above all that are here.
  [[nodiscard]] std::string new_epoch() const;

  std::vector<std::string> heartbeats;  // sorted
  std::vector<std::string> records;     // sorted; the last one counts
};

/// The record that counts, or an empty one, with the listing in which it was found.
std::pair<FolderRecord, RecordListing> read_newest_record(ObjectClient& client,
                                                          const Location& folder);

}  // namespace xlaunch::store
