#include "apps/common/runs/record.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "apps/common/runs/stored_attempt.h"
#include "lib/base/error.h"

namespace xlaunch {
namespace {

bool has_run_id(const StoredAttempt& attempt) { return !attempt.record.run_id.empty(); }

/// Another job that starts beside a running one is about to be refused.
void drop_second_copies(std::vector<StoredAttempt>& attempts) {
  const auto latest = std::ranges::find_if(attempts | std::views::reverse, has_run_id);
  if (latest == attempts.rend() || latest == attempts.rbegin()) return;
  const auto is_copy = [job = latest->job](const StoredAttempt& attempt) {
    return !has_run_id(attempt) && (job.empty() || attempt.job != job);
  };
  if (is_still_running(*std::ranges::find_if_not(attempts | std::views::reverse, is_copy)))
    attempts.erase(std::remove_if(latest.base(), attempts.end(), is_copy), attempts.end());
}

/// An attempt that ended before it wrote to the log has no id. It counts for the run whose log it
/// found, and for the one that its launcher went on to.
void keep_latest_run(std::vector<StoredAttempt>& attempts) {
  const auto latest = std::ranges::find_if(attempts | std::views::reverse, has_run_id);
  if (latest == attempts.rend()) return;
  const std::string id = latest->record.run_id;
  std::set<std::string> jobs;
  for (const StoredAttempt& attempt : attempts) {
    if (attempt.record.run_id == id && !attempt.job.empty()) jobs.insert(attempt.job);
  }
  std::vector<StoredAttempt> kept;
  bool follows_run = true;
  for (StoredAttempt& attempt : attempts) {
    if (has_run_id(attempt)) follows_run = attempt.record.run_id == id;
    if (follows_run || (!has_run_id(attempt) && jobs.contains(attempt.job)))
      kept.push_back(std::move(attempt));
  }
  attempts = std::move(kept);
}

/// One that died before it opened the log is known only to its launcher.
void take_program_of(const AttemptRecord& earlier, AttemptRecord& record) {
  record.command = earlier.command;
  record.total_updates = earlier.total_updates;
  record.checkpoints = earlier.checkpoints;
  record.saved_step = earlier.saved_step;
  record.first_step = earlier.saved_step.value_or(0);
}

bool is_same_version(const std::vector<StoredAttempt>& one,
                     const std::vector<StoredAttempt>& other) {
  const auto written = [](const StoredAttempt& attempt) {
    return std::tuple(attempt.folder, attempt.launcher.has_value(), attempt.record.state,
                      attempt.record.exit_code, has_end(attempt.rank), has_end(attempt.launcher));
  };
  return std::ranges::equal(one, other, {}, written, written);
}

}  // namespace

RunState state_after(int exit_code) {
  if (exit_code == 0) return RunState::kFinished;
  return exit_code == kExitPreempted ? RunState::kStopped : RunState::kFailed;
}

std::vector<AttemptRecord> read_attempts(const std::filesystem::path& folder) {
  const auto read_run = [&] {
    std::vector<StoredAttempt> attempts = read_stored_attempts(folder);
    drop_second_copies(attempts);
    keep_latest_run(attempts);
    return attempts;
  };
  std::vector<StoredAttempt> attempts = read_run();
  bool is_running = false;
  while (!attempts.empty()) {
    is_running = is_still_running(attempts.back());
    // A writer may have recorded its end and exited since its file was read.
    if (is_running || is_same_version(std::exchange(attempts, read_run()), attempts)) break;
  }

  const auto named = std::ranges::find_if(attempts, has_run_id);
  const std::string id = named == attempts.end() ? "" : named->record.run_id;
  std::vector<AttemptRecord> records;
  for (StoredAttempt& attempt : attempts) {
    if (!attempt.rank && !records.empty()) take_program_of(records.back(), attempt.record);
    AttemptRecord& record = records.emplace_back(std::move(attempt.record));
    const bool runs = is_running && &attempt == &attempts.back();
    if (runs) record.state = RunState::kRunning;
    if (runs && !has_end(attempt.launcher)) {
      record.end_time.reset();
      record.exit_code.reset();
      record.failure.clear();
    } else {
      record.run_id = id;
    }
  }
  return records;
}

}  // namespace xlaunch
