#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "lib/base/json.h"

// The files of a run's record, as docs/run-record.md describes them.
namespace xlaunch {

inline constexpr int kRunRecordVersion = 1;
inline constexpr const char* kRankFileName = "rank0.json";
inline constexpr const char* kLauncherFileName = "launcher.json";
/// Empty: all that a signal handler can make.
inline constexpr const char* kStoppedFileName = "stopped";

/// What one writer has recorded of an attempt.
struct AttemptFile {
  std::filesystem::path path;
  json::Value content;
  double heartbeat = 0;  // when it was last touched, by its writer's clock
};

/// Seconds since 1970.
double unix_time();

/// The folders of all attempts in a run's folder, oldest first.
std::vector<std::filesystem::path> attempt_folders(const std::filesystem::path& run);
/// Makes the next, which no other process gets. Throws std::system_error.
std::filesystem::path make_attempt_folder(const std::filesystem::path& run);

/// Nothing if it is missing. Throws UsageError if it is unreadable, or of a newer version.
std::optional<AttemptFile> read_attempt_file(const std::filesystem::path& path);

}  // namespace xlaunch
