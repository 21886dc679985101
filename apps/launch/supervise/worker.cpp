#include "apps/launch/supervise/worker.h"

#include <sys/wait.h>

#include <algorithm>
#include <cerrno>
#include <csignal>

#include "lib/base/signals.h"

namespace xlaunch {
namespace fs = std::filesystem;
namespace {

constexpr std::size_t kLastOutputLines = 3;
constexpr std::size_t kLastErrorLines = 8;

// The layout is torchrun's.
std::optional<fs::path> make_log_folder(const Attempt& attempt, int local_rank) {
  if (!attempt.log_folder) return std::nullopt;
  fs::path folder = *attempt.log_folder / ("attempt_" + std::to_string(attempt.number)) /
                    std::to_string(local_rank);
  fs::create_directories(folder);
  return folder;
}

bool uses_xla(const Settings& settings) {
  const std::string device = settings.text("hardware.device");
  return device == "xla" || device == "tpu";
}

}  // namespace

Worker::Worker(const Job& job, const Attempt& attempt, const WorkerPlace& place,
               std::optional<int> input, Console& console)
    : log_folder_(make_log_folder(attempt, place.local_rank)),
      error_file_(log_folder_),
      output_(STDOUT_FILENO, job.output.route(place, STDOUT_FILENO, job.host), log_folder_,
              console),
      errors_(STDERR_FILENO, job.output.route(place, STDERR_FILENO, job.host), log_folder_,
              console),
      process_(start(job, attempt, place, input)),
      outcome_{.rank = place.rank,
               .pid = process_.pid(),
               .host = job.host,
               .is_on_xla = uses_xla(job.plan.settings)} {}

RankProcess Worker::start(const Job& job, const Attempt& attempt, WorkerPlace place,
                          std::optional<int> input) {
  place.restart_count = attempt.restart_count;
  place.master_port = attempt.port;
  place.run_id = attempt.run_id;
  place.attempt = attempt.identity;
  place.status_file = status_page_.path();
  place.error_file = error_file_.path();
  Environment environment = job.plan.variables(place);
  environment.insert(job.inherited.begin(), job.inherited.end());

  const FileDescriptor output = output_.take_write_end();
  const FileDescriptor errors = errors_.take_write_end();
  const ScopedAffinity affinity(job.plan.workers.at(place.local_rank).cpus);
  ChildProcess::Options options{.executable = job.executable,
                                .argv = job.plan.arguments(place),
                                .environment = std::move(environment),
                                .input = input,
                                .output = output.get(),
                                .errors = errors.get()};
  if (place.rank == job.plan.debug_rank) options = debugger_.emplace().complete(std::move(options));
  return RankProcess(options, status_page_,
                     Seconds(job.plan.settings.number("recovery.grace_period")));
}

void Worker::prepare(Poller& poller) const {
  output_.prepare(poller);
  errors_.prepare(poller);
  process_.prepare(poller);
}

void Worker::advance(const Poller& poller) {
  output_.advance(poller);
  errors_.advance(poller);
}

void Worker::read_output() {
  if (!output_.is_backpressured()) output_.drain();
  if (!errors_.is_backpressured()) errors_.drain();
}

void Worker::copy_window_size() const {
  output_.copy_window_size();
  errors_.copy_window_size();
}

void Worker::signal(int signal) const {
  if (outcome_.has_ended) return;
  if (debugger_ && std::ranges::count(kUserSignals, signal) > 0) {
    Debugger::signal_program(outcome_.pid, signal);
  } else {
    process_.signal_group(signal);
  }
}

void Worker::ask_to_save(int signal, DescendantList& processes) {
  if (debugger_) {
    this->signal(signal);
  } else if (!outcome_.has_ended) {
    process_.ask_to_save(signal, processes);
  }
}

void Worker::ask_to_stop(int signal, DescendantList& processes) {
  if (outcome_.has_ended) return;
  outcome_.was_stopped = true;
  stop_signal_ = signal;
  ask_to_save(debugger_ ? SIGTERM : signal, processes);  // gdb outlives SIGINT
  process_.signal_group(SIGCONT);                        // a frozen process would not act on it
}

void Worker::kill() {
  if (outcome_.has_ended) return;
  outcome_.was_stopped = outcome_.was_killed = true;
  process_.signal_group(SIGKILL);
}

void Worker::note_exit(const ChildExit& exit) {
  if (!outcome_.has_ended) process_.note_exit(exit);
}

void Worker::update_outcome(const OomCounter& oom_counter) {
  if (outcome_.has_ended) return;
  if (const auto wait_status = process_.advance()) record_exit(*wait_status, oom_counter);
}

void Worker::record_exit(int wait_status, const OomCounter& oom_counter) {
  outcome_.has_ended = true;
  outcome_.end_unix_time_ns = unix_time_ns();
  outcome_.signal = WIFSIGNALED(wait_status) ? WTERMSIG(wait_status) : 0;
  outcome_.exit_code = exit_code_of_wait_status(wait_status);
  if (debugger_) debugger_->read_outcome(outcome_, outcome_.was_killed ? SIGKILL : stop_signal_);
  outcome_.status = status();
  output_.drain();
  errors_.drain();
  outcome_.last_lines = last_lines();
  if (outcome_.exit_code == 0) return;

  std::string exception =
      outcome_.status.failure ? outcome_.status.failure->message : error_file_.message();
  if (!exception.empty()) outcome_.exception = std::move(exception);
  // From the exit code, as a wrapper script turns its program's signal into 128 + N.
  if (outcome_.exit_code == exit_code_of_signal(SIGKILL) && !outcome_.was_killed) {
    outcome_.oom_kills = oom_counter.kills_so_far();
  }
}

void Worker::set_stack(std::string lines, bool was_late) {
  outcome_.stack = std::move(lines);
  outcome_.was_late = was_late;
}

RankOutcome Worker::snapshot() {
  RankOutcome now = outcome_;
  if (now.has_ended) return now;
  now.status = status();
  if (now.status.failure) now.exception = now.status.failure->message;
  now.state = process_state(now.status.pid, now.pid);
  if (now.state == ProcessState::kUnknown) now.state = process_state(now.pid, now.pid);
  read_output();
  now.last_lines = last_lines();
  return now;
}

bool Worker::is_compiling() {
  if (outcome_.has_ended) return false;
  const RankStatus now = status();
  if (!now.is_compiling || now.failure) return false;
  // A wrapper script may outlive its program, whose page then stays as it was.
  const bool is_gone = now.pid != outcome_.pid && ::kill(now.pid, 0) != 0 && errno == ESRCH;
  return !is_gone && !snapshot().is_frozen();
}

std::vector<std::string> Worker::last_lines() const {
  std::vector<std::string> lines = output_.last_lines(kLastOutputLines);
  std::ranges::move(errors_.last_lines(kLastErrorLines), std::back_inserter(lines));
  return lines;
}

}  // namespace xlaunch
