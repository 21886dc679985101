#include "apps/sweep/local_runs.h"

#include <algorithm>
#include <list>

#include "apps/common/config/settings_toml.h"
#include "apps/common/process/child_process.h"
#include "apps/common/process/program.h"
#include "apps/common/text/quoting.h"
#include "apps/sweep/events.h"
#include "lib/base/error.h"
#include "lib/base/process_tree.h"
#include "lib/base/signals.h"
#include "lib/base/text.h"

namespace xlaunch::sweep {

class LocalRuns::Scheduler {
 public:
  Scheduler(const LocalRuns& sweep, const std::vector<std::size_t>& pending, Events& events)
      : sweep_(sweep),
        events_(events),
        waiting_(pending.begin(), pending.end()),
        total_(pending.size()) {}

  std::optional<int> run() {
    while (!running_.empty() || !waiting_.empty()) {
      try {
        start_what_fits();
        for (const int signal : events_.wait()) on_signal(signal);
        collect_ends();
      } catch (const std::exception&) {
        on_error();
      }
    }
    if (error_) std::rethrow_exception(error_);
    const auto signal = events_.stop_signal();
    if (!signal) return std::nullopt;
    // As with `xlaunch run`, a closed pipe is no preemption.
    return have_all_saved_ && signal != SIGPIPE ? kExitPreempted : exit_code_of_signal(*signal);
  }

 private:
  struct Running {
    const Run* run;
    std::vector<std::string> devices;
    ChildProcess launcher;
  };

  void start_what_fits() {
    for (auto next = waiting_.begin();
         next != waiting_.end() && running_.size() < sweep_.parallel_;) {
      const auto devices = pool_.take(sweep_.needs_[*next]);
      if (devices) start(*next, *devices);
      next = devices ? waiting_.erase(next) : std::next(next);
    }
  }

  void start(std::size_t index, const std::vector<std::string>& devices) {
    const Run& run = sweep_.runs_[index];
    const Resources& needs = sweep_.needs_[index];
    run.folder.begin(run.spec, run.conditions);
    const FileDescriptor log(
        checked(open(run.folder.log().c_str(), O_WRONLY | O_APPEND | O_CLOEXEC),
                "cannot open a run's log"));
    // A snapshot, so that edits of the config file do not reach later runs. The launcher reopens it
    // and reads from the start, while the program finds its standard input at EOF.
    const FileDescriptor config =
        memory_file(settings_toml(run.options.settings, Defaults::kLeftOut));
    lseek(config.get(), 0, SEEK_END);

    std::vector<std::string> argv = {"xlaunch", "run", "--config=/dev/stdin"};
    std::ranges::move(sweep_.flags_of(index), std::back_inserter(argv));
    if (needs.is_on_gpus) argv.push_back("--gpus=" + join(devices, ","));
    argv.emplace_back("--");
    argv.insert(argv.end(), run.line.program.begin(), run.line.program.end());
    Environment environment = sweep_.environment_;
    if (!needs.is_exclusive && !lookup(environment, "OMP_NUM_THREADS")) {
      environment["OMP_NUM_THREADS"] = std::to_string(sweep_.threads_);
    }
    running_.push_back({&run, devices,
                        ChildProcess({.executable = launcher_,
                                      .argv = std::move(argv),
                                      .environment = std::move(environment),
                                      .input = config.get(),
                                      .output = log.get(),
                                      .errors = log.get()})});
    raise(SIGCHLD);  // starting a child discards one that was pending
    say(concat(run.name, " has started", needs.is_on_gpus ? " on GPU " + join(devices, ",") : ""));
  }

  void collect_ends() {
    while (const auto child = reap_child()) {
      const auto ended = std::ranges::find_if(
          running_, [&](const Running& one) { return one.launcher.pid() == child->pid; });
      if (ended == running_.end()) continue;
      const Run& run = *ended->run;
      pool_.release(ended->devices);
      running_.erase(ended);
      note_end(run, exit_code_of_wait_status(child->wait_status));
    }
  }

  void note_end(const Run& run, int code) {
    const bool has_saved = code == kExitPreempted;
    // A program that exits with 0 on SIGUSR1 cannot be told from one that has finished.
    const bool was_cut_short =
        is_stopping_ && !has_saved && (code != 0 || events_.stop_signal() == SIGUSR1);
    have_all_saved_ = have_all_saved_ && !was_cut_short;
    if (!was_cut_short) run.folder.end(code);
    std::string message = concat("has failed with exit code ", code);
    if (code == 0) message = "has finished";
    if (has_saved)
      message = is_stopping_ ? "has saved and stopped" : "has stopped with exit code 75";
    if (was_cut_short) message = "was stopped";
    say(concat(run.name, ' ', message, " (", ++ended_, " of ", total_, ')'));
  }

  void on_signal(int signal) {
    if (signal == SIGUSR2) pass_on(signal);
    if (signal == SIGTSTP) {
      for (const Running& one : running_) suspend_launcher(one.launcher);
      suspend_self();
      pass_on(SIGCONT);
    }
    if (!asks_for_stop(signal)) return;
    if (signal == SIGINT && !std::exchange(was_interrupted_, true) && is_stopping_)
      say("the runs are stopping; Ctrl-C again kills them now");
    stop(signal_name(signal), signal_for_ranks(signal));
  }

  void on_error() {
    if (!error_) error_ = std::current_exception();
    raise(SIGCHLD);  // some exits may be left to collect
    stop("an error", SIGTERM);
  }

  void stop(const std::string& cause, int signal) {
    waiting_.clear();
    pass_on(signal);
    if (!std::exchange(is_stopping_, true))
      say(concat(cause, ": stopping; the same command goes on from here"));
  }

  void pass_on(int signal) const {
    for (const Running& one : running_) one.launcher.signal_group(signal);
  }

  void say(const std::string& message) const {
    events_.write_errors(concat("xlaunch: ", message, ".\n"));
  }

  const LocalRuns& sweep_;
  Events& events_;
  std::string launcher_ = own_executable();
  DevicePool pool_;
  std::list<std::size_t> waiting_;
  std::list<Running> running_;
  std::size_t total_;
  std::size_t ended_ = 0;
  std::exception_ptr error_;
  bool is_stopping_ = false;
  bool was_interrupted_ = false;
  bool have_all_saved_ = true;
};

LocalRuns::LocalRuns(const std::vector<Run>& runs, std::optional<int> parallel,
                     Environment environment)
    : runs_(runs),
      parallel_(parallel ? *parallel : runs.size()),
      environment_(std::move(environment)) {
  const Hardware hardware =
      detect_hardware(with_env_table(environment_, runs.front().options.settings),
                      std::ranges::all_of(runs, &RunOptions::is_cpu_only, &Run::options));
  for (const Run& run : runs) {
    try {
      needs_.push_back(resources_of(run, hardware, environment_));
    } catch (const UsageError& error) {
      throw UsageError(concat(run.name, " could not start: ", error.what()));
    }
  }
  // From the whole grid, so that a resumed run keeps its thread count, and hence its rounding.
  threads_ = threads_for_each(needs_, parallel_, hardware.cores);
}

std::vector<std::string> LocalRuns::flags_of(std::size_t index) const {
  const Resources& needs = needs_[index];
  std::vector<std::string_view> replaced = {"config"};
  if (!needs.flags.empty()) replaced.emplace_back("nproc-per-node");
  std::vector<std::string> flags = flags_to_pass_on(runs_[index].line, replaced);
  flags.insert(flags.end(), needs.flags.begin(), needs.flags.end());
  return flags;
}

std::string LocalRuns::describe(const std::vector<std::size_t>& pending) const {
  std::string text;
  for (const std::size_t index : pending) {
    std::vector<std::string> flags = flags_of(index);
    if (const auto config = runs_[index].line.find("config"))
      flags.push_back("--config=" + config->text);
    flags.emplace_back("--");
    text +=
        concat("xlaunch run ", bash_words(flags), ' ', bash_words(runs_[index].line.program), '\n');
  }
  return text;
}

std::optional<int> LocalRuns::run(const std::vector<std::size_t>& pending, Events& events) const {
  raise_descriptor_limit();
  return Scheduler(*this, pending, events).run();
}

}  // namespace xlaunch::sweep
