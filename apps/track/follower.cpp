#include "apps/track/follower.h"

#include "apps/common/process/clock.h"
#include "apps/track/names.h"

namespace xlaunch::track {
namespace {

constexpr const char* kFolderTag = "xlaunch.folder";

std::optional<std::string> recorded_id(const std::vector<AttemptRecord>& attempts) {
  return attempts.empty() ? std::nullopt : std::optional(attempts.back().run_id);
}

double time_or_now(const std::optional<std::string>& text) {
  MetricsParser parser;
  const MetricsLine* line = parser.parse(text.value_or(""));
  const double now = static_cast<double>(unix_time_ns()) / 1e9;
  return line == nullptr ? now : line->timestamp.value_or(now);
}

}  // namespace

Follower::Follower(const std::filesystem::path& folder, const Destination& destination,
                   slurm::QueueCache& queue)
    : folder_(std::filesystem::canonical(folder)),
      destination_(destination),
      queue_(queue),
      notes_(folder) {
  start_pass();
}

void Follower::start_pass() {
  pass_ = std::make_unique<Pass>(Pass{LogTail(folder_ / kMetricsFileName), Curves(notes_)});
}

Backlog Follower::advance() {
  try {
    return send_news();
  } catch (const Outage&) {
    run_.reset();
    start_pass();
    throw;
  }
}

Backlog Follower::send_news() {
  // The state comes before the lines, so that a run which has ended is sent with its last line.
  const Observation seen = observe(folder_, queue_);
  if (seen.has_no_queue && seen.is_queued) {
    notes_.say_once("queue", "squeue does not answer here, so the wait for its task's exit code ",
                    "has no end if SLURM has cancelled it");
  }
  const RunState state =
      seen.state.value_or(destination_.is_watching ? RunState::kRunning : RunState::kFinished);
  const bool is_running = state == RunState::kRunning;
  const Backlog when_sent = is_running || seen.is_queued ? Backlog::kMayGrow : Backlog::kEnded;
  if (std::exchange(recorded_id_, recorded_id(seen.attempts)) != recorded_id_) start_pass();

  // Until an attempt has an id, the log may be an earlier run's.
  const bool is_log_its_own = !recorded_id_ || !recorded_id_->empty();
  if (!is_log_its_own && is_running) return Backlog::kMayGrow;
  const LogTail::Lines lines = is_log_its_own ? pass_->tail.read(!is_running) : LogTail::Lines{};
  if (lines.is_cut ||
      (!lines.texts.empty() && recorded_id(read_attempts(folder_)) != recorded_id_)) {
    start_pass();
    return Backlog::kHasMore;
  }
  if (!pass_->first_line && !lines.texts.empty()) pass_->first_line = lines.texts.front();
  const auto id = identity(seen);
  // A program makes its files a little before it records that it runs.
  if (!id) return seen.state ? when_sent : Backlog::kNoRunYet;
  if (!seen.state && !is_running) {
    notes_.say_once("state",
                    "no record says whether this run has ended, so it counts as finished; ",
                    "--watch would go on following it");
  }
  send(*id, seen.attempts, state, lines);
  return lines.has_more ? Backlog::kHasMore : when_sent;
}

void Follower::send(const std::string& identity, const std::vector<AttemptRecord>& attempts,
                    RunState state, const LogTail::Lines& lines) {
  const double start =
      attempts.empty() ? time_or_now(pass_->first_line) : attempts.front().start_time;
  MlflowRun& run = open_run(identity, start);
  if (state == RunState::kRunning) run.set_state(state, std::nullopt);
  for (const std::string& text : lines.texts) pass_->curves.send(text, start, run);
  run.flush();
  describe(run, attempts);
  if (state == RunState::kRunning || lines.has_more) return;
  const auto end = attempts.empty() ? std::nullopt : attempts.back().end_time;
  run.set_state(state, end ? to_milliseconds(*end) : run.last_milliseconds());
}

std::optional<std::string> Follower::identity(const Observation& seen) const {
  if (recorded_id_ && !recorded_id_->empty()) return recorded_id_;
  const std::optional<std::string> beginning =
      recorded_id_ ? in_full(seen.attempts.front().start_time) : pass_->first_line;
  if (!beginning) return std::nullopt;
  return checksum_text(folder_.native()) + checksum_text(*beginning);
}

MlflowRun& Follower::open_run(const std::string& identity, double start_time) {
  if (run_ && identity == identity_) return *run_;
  // Another run has taken its folder.
  if (run_ && run_->is_running()) run_->set_state(RunState::kStopped, run_->last_milliseconds());
  run_ = std::make_unique<MlflowRun>(destination_.server, destination_.experiment, identity,
                                     mlflow_text(folder_.filename().native()),
                                     to_milliseconds(start_time));
  identity_ = identity;
  notes_.say_once("run " + run_->id(), "sending to ", destination_.server.url(), "/#/experiments/",
                  destination_.experiment, "/runs/", run_->id());
  const auto earlier = run_->tags().find(kFolderTag);
  if (earlier != run_->tags().end() && earlier->second != mlflow_text(folder_.native())) {
    notes_.say_once("folder", "this continues the run that was sent from ", quote(earlier->second),
                    "; a copy that trains on by itself needs another MLFLOW_EXPERIMENT_NAME");
  }
  return *run_;
}

void Follower::describe(MlflowRun& run, const std::vector<AttemptRecord>& attempts) const {
  Texts params;
  Texts latest;
  for (const AttemptRecord& attempt : attempts) {
    // One that died before it opened the log has only its launcher's part of them.
    if (attempt.hosts.empty() && !latest.empty()) continue;
    latest = params_of(attempt);
    params.insert(latest.begin(), latest.end());
  }
  Texts tags = attempts.empty() ? Texts() : tags_of(attempts);
  tags.merge(pass_->curves.renamed());
  tags[kFolderTag] = folder_;
  run.describe(params, latest, std::move(tags));
}

}  // namespace xlaunch::track
