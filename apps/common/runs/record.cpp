#include "apps/common/runs/record.h"

#include <algorithm>
#include <set>

#include "lib/base/error.h"
#include "lib/base/text.h"
#include "lib/contract/record/liveness.h"

namespace xlaunch {
namespace {

/// An attempt as its two files have it.
struct StoredAttempt {
  std::filesystem::path folder;
  std::optional<AttemptFile> rank;
  std::optional<AttemptFile> launcher;
  AttemptRecord record;
  std::string job;
};

template <typename Value>
void take_member(const json::Value& object, const char* key, Value& value) {
  if (object.contains(key)) value = object.at(key).get<Value>();
}

template <typename Value>
void take_member(const json::Value& object, const char* key, std::optional<Value>& value) {
  if (object.contains(key)) value = object.at(key).get<Value>();
}

void add_members(const json::Value& object, const char* key,
                 std::map<std::string, std::string>& texts) {
  std::map<std::string, std::string> more;
  take_member(object, key, more);
  texts.merge(more);
}

void take_rank_facts(const json::Value& content, AttemptRecord& record) {
  take_member(content, "run_id", record.run_id);
  take_member(content, "command", record.command);
  take_member(content, "first_step", record.first_step);
  take_member(content, "total_updates", record.total_updates);
  take_member(content, "checkpoints", record.checkpoints);
  take_member(content, "saved_step", record.saved_step);
  for (const json::Value& host : content.value("hosts", json::Value::array())) {
    take_member(host, "name", record.hosts.emplace_back().name);
    take_member(host, "devices", record.hosts.back().devices);
  }
}

/// What both files have. Rank 0's comes first, as its settings are those in effect.
void take_shared_facts(const json::Value& content, StoredAttempt& attempt) {
  AttemptRecord& record = attempt.record;
  if (record.start_time == 0) take_member(content, "start_time", record.start_time);
  if (record.working_folder.empty()) take_member(content, "working_folder", record.working_folder);
  take_member(content, "scheduler_job", record.scheduler_job);
  take_member(content, "job", attempt.job);
  add_members(content, "settings", record.settings);
  add_members(content, "versions", record.versions);
}

bool has_end(const std::optional<AttemptFile>& file) {
  return file && file->content.contains("end");
}

void take_end(const json::Value& end, AttemptRecord& record) {
  const auto state = json::member(end, "state").get<std::string>();
  record.state = RunState::kFailed;
  if (state == "finished") record.state = RunState::kFinished;
  if (state == "stopped") record.state = RunState::kStopped;
  take_member(end, "time", record.end_time);
  take_member(end, "exit_code", record.exit_code);
  take_member(end, "failure", record.failure);
}

void take_outcome(StoredAttempt& attempt) {
  AttemptRecord& record = attempt.record;
  if (has_end(attempt.launcher) || has_end(attempt.rank)) {
    take_end((has_end(attempt.launcher) ? attempt.launcher : attempt.rank)->content.at("end"),
             record);
    return;
  }
  const bool was_signalled = std::filesystem::exists(attempt.folder / kStoppedFileName);
  record.state = was_signalled ? RunState::kStopped : RunState::kFailed;
  record.end_time = std::max(attempt.rank ? attempt.rank->heartbeat : 0,
                             attempt.launcher ? attempt.launcher->heartbeat : 0);
  if (!was_signalled) {
    record.failure =
        "its processes have vanished and left no report: they were killed or crashed, or their "
        "host is down.";
  }
}

template <typename Work>
auto refusing_damage(const std::filesystem::path& folder, const Work& work) {
  const auto refusal = [&](const std::exception& error) {
    return UsageError(concat(folder.string(), " is damaged (", error.what(), "); delete it"));
  };
  try {
    return work();
  } catch (const json::Error& error) {
    throw refusal(error);
  } catch (const json::Value::exception& error) {
    throw refusal(error);
  }
}

/// Nothing if it is still empty, or never had the folder to itself.
std::optional<StoredAttempt> read_stored_attempt(const std::filesystem::path& folder) {
  StoredAttempt attempt{folder, read_attempt_file(folder / kRankFileName),
                        read_attempt_file(folder / kLauncherFileName)};
  if (attempt.rank ? attempt.rank->content.contains("refused") : !attempt.launcher)
    return std::nullopt;
  if (attempt.rank) {
    take_rank_facts(attempt.rank->content, attempt.record);
    take_shared_facts(attempt.rank->content, attempt);
  }
  if (attempt.launcher) {
    take_member(attempt.launcher->content, "command", attempt.record.launcher_command);
    take_shared_facts(attempt.launcher->content, attempt);
  }
  take_outcome(attempt);
  return attempt;
}

bool is_still_running(const StoredAttempt& attempt) {
  return refusing_damage(attempt.folder, [&] {
    if (has_end(attempt.launcher)) {
      return attempt.launcher->content.at("end").value("restarts", false) &&
             is_writer_alive(*attempt.launcher);
    }
    return (attempt.launcher && is_writer_alive(*attempt.launcher)) ||
           (attempt.rank && !has_end(attempt.rank) && is_writer_alive(*attempt.rank));
  });
}

std::vector<StoredAttempt> read_stored_attempts(const std::filesystem::path& run) {
  std::vector<StoredAttempt> attempts;
  for (const auto& folder : attempt_folders(run)) {
    if (auto attempt = refusing_damage(folder, [&] { return read_stored_attempt(folder); }))
      attempts.push_back(std::move(*attempt));
  }
  return attempts;
}

bool has_run_id(const StoredAttempt& attempt) { return !attempt.record.run_id.empty(); }

/// An attempt that ended before it wrote to the log has no id. It counts for the run whose log it
/// found, and for the one that its launcher went on to.
void keep_latest_run(std::vector<StoredAttempt>& attempts) {
  const auto latest = std::find_if(attempts.rbegin(), attempts.rend(), has_run_id);
  if (latest == attempts.rend()) return;
  const std::string id = latest->record.run_id;
  // Another job that starts beside a running one is about to be refused.
  const std::string job = latest->job;
  const auto is_of_other_job = [&](const StoredAttempt& attempt) {
    return job.empty() || attempt.job != job;
  };
  if (latest != attempts.rbegin() && is_of_other_job(attempts.back()) &&
      std::any_of(latest.base() - 1, attempts.end() - 1, [&](const StoredAttempt& attempt) {
        return (has_run_id(attempt) || !is_of_other_job(attempt)) && is_still_running(attempt);
      })) {
    attempts.erase(std::remove_if(latest.base(), attempts.end(), is_of_other_job), attempts.end());
  }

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

std::vector<AttemptRecord> read_attempts(const std::filesystem::path& folder) {
  const auto read_run = [&] {
    std::vector<StoredAttempt> attempts = read_stored_attempts(folder);
    keep_latest_run(attempts);
    return attempts;
  };
  std::vector<StoredAttempt> attempts = read_run();
  bool is_running = false;
  while (!attempts.empty() && !(is_running = is_still_running(attempts.back()))) {
    // A writer may have recorded its end and exited since its file was read.
    if (is_same_version(std::exchange(attempts, read_run()), attempts)) break;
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
