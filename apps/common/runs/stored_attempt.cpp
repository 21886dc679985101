#include "apps/common/runs/stored_attempt.h"

#include <algorithm>
#include <array>
#include <thread>

#include "lib/base/error.h"
#include "lib/base/text.h"
#include "lib/contract/record/liveness.h"

namespace xlaunch {
namespace {

constexpr std::chrono::milliseconds kLongestKill{500};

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
  json::Array hosts;
  take_member(content, "hosts", hosts);
  for (const json::Value& host : hosts) {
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
  take_member(content, "generation", attempt.generation);
  add_members(content, "settings", record.settings);
  add_members(content, "versions", record.versions);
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
  for (const auto* file : {&attempt.launcher, &attempt.rank}) {
    if (!*file || !has_end(*file)) continue;
    take_end((*file)->content.at("end"), record);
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

bool is_launcher_running(const StoredAttempt& attempt) {
  if (attempt.launcher)
    return !attempt.launcher->content.contains("has_left") && is_writer_alive(*attempt.launcher);
  if (!attempt.rank) return false;
  const json::Value& rank = attempt.rank->content;
  return rank.contains("launcher") && is_process_alive(rank.at("launcher")).value_or(false);
}

bool has_living_writer(const StoredAttempt& attempt) {
  if (attempt.launcher && has_end(attempt.launcher)) {
    return attempt.launcher->content.at("end").value("restarts", false) &&
           is_launcher_running(attempt);
  }
  return is_launcher_running(attempt) ||
         (attempt.rank && !has_end(attempt.rank) && is_writer_alive(*attempt.rank));
}

/// A launcher is two processes. When either is killed, the other kills the rest of the job.
bool is_launcher_killed(const StoredAttempt& attempt) {
  if (!attempt.launcher) return false;
  const json::Value& content = attempt.launcher->content;
  return std::ranges::any_of(std::array{"parent", "process"}, [&](const char* key) {
    return content.contains(key) && !is_process_alive(content.at(key)).value_or(true);
  });
}

}  // namespace

bool has_end(const std::optional<AttemptFile>& file) {
  return file && file->content.contains("end");
}

bool is_still_running(const StoredAttempt& attempt) {
  return refusing_damage(attempt.folder, [&] {
    // A killed launcher's job is gone in moments, unless a rank escapes, as in a container.
    constexpr std::chrono::milliseconds kPause(10);
    for (auto waited = 0 * kPause; has_living_writer(attempt); waited += kPause) {
      if (waited >= kLongestKill || !is_launcher_killed(attempt)) return true;
      std::this_thread::sleep_for(kPause);
    }
    return false;
  });
}

std::vector<StoredAttempt> read_stored_attempts(const std::filesystem::path& run) {
  std::vector<StoredAttempt> attempts;
  for (const auto& folder : attempt_folders(run)) {
    auto attempt = refusing_damage(folder, [&] { return read_stored_attempt(folder); });
    if (!attempt) continue;
    // A rank that was frozen before it opened the log may do so after its successor.
    const bool is_superseded = !attempts.empty() && attempts.back().job == attempt->job &&
                               attempts.back().generation > attempt->generation;
    if (!is_superseded) attempts.push_back(std::move(*attempt));
  }
  return attempts;
}

}  // namespace xlaunch
