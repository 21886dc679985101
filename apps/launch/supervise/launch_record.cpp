#include "apps/launch/supervise/launch_record.h"

#include "apps/common/process/program.h"
#include "lib/base/background.h"
#include "lib/base/error.h"
#include "lib/base/signals.h"
#include "lib/base/text.h"
#include "lib/contract/record/attempt_writer.h"
#include "lib/contract/record/liveness.h"

namespace xlaunch {
namespace {

constexpr std::chrono::seconds kLongestWaitForRecord{5};
constexpr std::size_t kLongestRecordedReport = 64 << 10;

Redactor redactor_for(const Job& job) {
  Environment environment = job.plan.settings.worker_variables;
  environment.insert(job.inherited.begin(), job.inherited.end());
  environment.emplace("secret", job.secret);
  Redactor redactor(current_command(), environment);
  for (const SettingSpec& spec : settings_table())
    redactor.learn_from(job.plan.settings.text(spec.key));
  return redactor;
}

}  // namespace

/// Only the writing thread uses it.
class LaunchRecord::Files {
 public:
  explicit Files(const Job& job)
      : redactor_(redactor_for(job)),
        own_(describe_writer(job.plan.settings, /*is_rank=*/false, redactor_)) {
    own_["parent"] = describe_process(getppid());
  }

  void begin(const std::filesystem::path& folder, const JobAttempt& attempt, double start_time) {
    content_ = own_;
    describe_attempt(attempt, content_);
    content_["start_time"] = start_time;
    folder_ = folder;
    writer_.emplace(folder / kLauncherFileName).write(content_);
  }

  /// For an attempt whose rank 0 named no folder.
  void begin_next(const JobAttempt& attempt, double start_time) {
    writer_.reset();
    const auto rank = read_attempt_file(folder_ / kRankFileName);
    if (rank && rank->content.contains("refused")) return;  // the run there is another job's
    begin(make_attempt_folder(folder_.parent_path().parent_path()), attempt, start_time);
  }

  /// Rank 0 has gone on to another log, so the job's end is not this one's.
  void leave() {
    content_["has_left"] = true;
    write();
  }

  void end(const char* state, int exit_code, const std::string& report, bool restarts) {
    const bool has_finished = exit_code == 0;
    content_["end"] = attempt_end(state, exit_code, has_finished ? "" : redactor_.text(report));
    if (restarts) content_["end"]["restarts"] = true;
    write();
  }

  void end_restarts() {
    if (content_.contains("end")) content_["end"].erase("restarts");
    write();
  }

 private:
  void write() const {
    if (writer_) writer_->write(content_);
  }

  Redactor redactor_;
  json::Value own_;
  json::Value content_;
  std::filesystem::path folder_;
  std::optional<AttemptWriter> writer_;
};

LaunchRecord::LaunchRecord(const Job& job, EventLoop& loop) : job_(job), loop_(loop) {}

void LaunchRecord::post(std::function<void(Files&)> work) {
  if (!files_) return;
  try {
    written_ =
        run_in_background([files = files_, earlier = written_, work = std::move(work)]() mutable {
          if (earlier.valid()) std::exchange(earlier, {}).wait();
          work(*files);
        });
  } catch (const std::system_error& error) {
    warn(error.what());
  }
}

void LaunchRecord::await_writes() {
  if (!written_.valid()) return;
  if (written_.wait_for(kLongestWaitForRecord) != std::future_status::ready) {
    warn("its file system does not answer");
    return;
  }
  try {
    std::exchange(written_, {}).get();
  } catch (const std::exception& error) {
    warn(error.what());
  }
}

void LaunchRecord::warn(const std::string& why) {
  if (!std::exchange(has_warned_, true))
    loop_.console().say("`xlaunch status` may be wrong about how this run ended: " + why);
}

const char* LaunchRecord::state_of(int exit_code) const {
  if (exit_code == 0) return "finished";
  if (loop_.error()) return "failed";
  // On several nodes, the signal may have come to another launcher.
  const bool is_of_stop =
      std::ranges::any_of(std::array{SIGINT, SIGTERM, SIGHUP, SIGUSR1},
                          [&](int signal) { return exit_code == exit_code_of_signal(signal); });
  const auto signal = loop_.stop_signal();
  const bool is_of_own_stop = signal && (exit_code == exit_code_of_signal(*signal) ||
                                         exit_code == exit_code_of_signal(SIGKILL));
  return exit_code == kExitPreempted || is_of_stop || is_of_own_stop ? "stopped" : "failed";
}

void LaunchRecord::begin_attempt(const JobAttempt& attempt, bool has_rank_0) {
  attempt_ = attempt;
  start_time_ = unix_time();
  has_rank_0_ = has_rank_0;
  folder_.clear();
  report_.clear();
  exit_code_.reset();
}

void LaunchRecord::follow(const WorkerGroup& group) {
  std::string folder = has_rank_0_ ? group.record_folder() : "";
  if (folder.empty() || folder == folder_) return;
  if (!folder_.empty()) post(&Files::leave);
  folder_ = std::move(folder);
  if (!files_) files_ = std::make_shared<Files>(job_);
  post([folder = folder_, attempt = attempt_, time = start_time_](Files& files) {
    files.begin(folder, attempt, time);
  });
}

void LaunchRecord::report(const std::string& text) {
  if (text.empty() || report_.size() >= kLongestRecordedReport) return;
  report_ += report_.empty() ? text : '\n' + text;
}

void LaunchRecord::end_attempt(int exit_code) {
  if (!has_rank_0_ || exit_code_) return;
  exit_code_ = exit_code;
  was_stopping_ = loop_.stop_signal().has_value();
  post([=, state = state_of(exit_code), report = report_, is_named = !folder_.empty(),
        attempt = attempt_, time = start_time_](Files& files) {
    if (!is_named) files.begin_next(attempt, time);
    files.end(state, exit_code, report, /*restarts=*/exit_code != 0);
  });
  // Its folder must be made before that of the next attempt.
  if (folder_.empty()) await_writes();
}

int LaunchRecord::run_job(const std::function<int()>& work) {
  try {
    const int exit_code = work();
    if (loop_.error()) std::rethrow_exception(loop_.error());
    end_job(exit_code);
    return exit_code;
  } catch (const std::exception& error) {
    kill_descendants();
    report(error.what());
    end_job(exit_code_of(error));
    throw;
  }
}

void LaunchRecord::end_job(int exit_code) {
  end_attempt(exit_code);
  if (has_rank_0_) {
    const bool was_stopped_between = !was_stopping_ && loop_.stop_signal() && !loop_.error();
    const char* state = exit_code != 0 && was_stopped_between ? "stopped" : state_of(exit_code);
    post([=, report = report_](Files& files) {
      files.end(state, exit_code, report, /*restarts=*/false);
    });
  } else {
    post(&Files::end_restarts);
  }
  await_writes();
}

}  // namespace xlaunch
