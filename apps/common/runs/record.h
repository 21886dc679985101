#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

// Reads what the ranks and their launcher have recorded of a run, beside its metrics.jsonl.
namespace xlaunch {

enum class RunState : std::uint8_t {
  kRunning,  // also between two attempts of a launcher that restarts it
  kFinished,
  kFailed,   // also if its processes have vanished
  kStopped,  // by a signal or a preemption
};

/// By the exit code that a sweep has noted.
RunState state_after(int exit_code);

/// One start of the ranks. Times are seconds since 1970.
struct AttemptRecord {
  struct Host {
    std::string name;
    std::vector<std::string> devices;  // one for each of its ranks
  };

  /// Shared by the attempts that continue one another. It is empty while an attempt starts: until
  /// it is set, metrics.jsonl may still hold an earlier run's lines. It stays empty if no attempt
  /// got that far.
  std::string run_id;
  double start_time = 0;
  std::optional<double> end_time;
  RunState state = RunState::kRunning;
  std::optional<int> exit_code;
  std::string failure;  // the report, in lines

  std::vector<std::string> command;
  std::vector<std::string> launcher_command;  // empty without `xlaunch run`
  std::string working_folder;
  std::string scheduler_job;
  std::map<std::string, std::string> settings;
  std::map<std::string, std::string> versions;
  std::vector<Host> hosts;

  std::int64_t first_step = 0;             // that of the checkpoint that it resumed from
  std::int64_t total_updates = 0;          // 0 if the program did not say
  std::string checkpoints;                 // their folder or URL
  std::optional<std::int64_t> saved_step;  // of the newest whole checkpoint
};

/// The attempts of the folder's latest run, oldest first; none if it has no record. Whether the
/// last one still runs is looked into on each call. Throws UsageError for a damaged record, or a
/// newer version's.
std::vector<AttemptRecord> read_attempts(const std::filesystem::path& folder);

}  // namespace xlaunch
