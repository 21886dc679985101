#pragma once

#include "apps/common/runs/record.h"
#include "lib/contract/record/attempt_files.h"

namespace xlaunch {

/// An attempt as its two files have it. The record's state is that for when its writers are gone.
struct StoredAttempt {
  std::filesystem::path folder;
  std::optional<AttemptFile> rank;
  std::optional<AttemptFile> launcher;
  AttemptRecord record;
  std::string job;
  std::int64_t generation = 0;
};

/// Those of all the folder's runs, oldest first. Both throw UsageError.
std::vector<StoredAttempt> read_stored_attempts(const std::filesystem::path& run);
bool is_still_running(const StoredAttempt& attempt);

bool has_end(const std::optional<AttemptFile>& file);

}  // namespace xlaunch
