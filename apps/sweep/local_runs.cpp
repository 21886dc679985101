#include "apps/sweep/local_runs.h"

#include <algorithm>
#include <iostream>
#include <list>

#include "apps/config/settings_toml.h"
#include "apps/launch/child_process.h"
#include "apps/launch/guardian.h"
#include "apps/launch/process_tree.h"
#include "apps/launch/program.h"
#include "apps/launch/shell_words.h"
#include "apps/launch/signals.h"
#include "lib/error.h"
#include "lib/text.h"

namespace xlaunch::sweep {
namespace {

void say(const std::string& news) { std::cerr << concat("xlaunch: ", news, ".\n"); }

/// The signals that a sweep waits for. They stay blocked, so a late one cannot cut the matrix off.
class HeldSignals {
 public:
  HeldSignals() {
    std::signal(SIGCHLD, SIG_DFL);  // if it was left ignored, exit codes would be thrown away
    for (const int signal : {SIGTSTP, SIGCONT, SIGWINCH}) sigdelset(&signals_, signal);
    pthread_sigmask(SIG_BLOCK, &signals_, nullptr);
  }
  [[nodiscard]] int next() const { return sigwaitinfo(&signals_, nullptr); }

 private:
  sigset_t signals_ = relayed_signals();
};

}  // namespace

class LocalRuns::Session {
 public:
  Session(const LocalRuns& sweep, const std::vector<std::size_t>& due)
      : sweep_(sweep), waiting_(due.begin(), due.end()), total_(due.size()) {}

  std::optional<int> run() {
    start_what_fits();
    while (!running_.empty()) {
      const int signal = signals_.next();
      if (signal == SIGCHLD) {
        collect_ends();
        start_what_fits();
      } else if (signal > 0) {
        pass_on(signal);
      }
    }
    if (!stop_signal_) return std::nullopt;
    return have_all_saved_ ? kExitPreempted : exit_code_of_signal(*stop_signal_);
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
      const auto devices = pool_.take(sweep_.demands_[*next]);
      if (devices) start(*next, *devices);
      next = devices ? waiting_.erase(next) : std::next(next);
    }
  }

  void start(std::size_t index, const std::vector<std::string>& devices) {
    const Run& run = sweep_.runs_[index];
    const Demand& demand = sweep_.demands_[index];
    run.folder.begin(run.recipe, run.conditions);
    const FileDescriptor log(
        checked(open(run.folder.log().c_str(), O_WRONLY | O_APPEND | O_CLOEXEC),
                "cannot open a run's log"));
    // A later edit of the config file must not reach the runs that have yet to start. The launcher
    // opens this anew, and so reads it from the start; the program finds its input at an end.
    const FileDescriptor config =
        memory_file(settings_toml(run.options.settings, Defaults::kLeftOut));
    lseek(config.get(), 0, SEEK_END);

    std::vector<std::string> argv = {"xlaunch", "run", "--config=/dev/stdin"};
    std::ranges::move(sweep_.flags_of(index), std::back_inserter(argv));
    if (demand.is_on_gpus) argv.push_back("--gpus=" + join(devices, ","));
    argv.emplace_back("--");
    argv.insert(argv.end(), run.line.program.begin(), run.line.program.end());
    Environment environment = sweep_.environment_;
    if (!demand.is_alone && !lookup(environment, "OMP_NUM_THREADS")) {
      environment["OMP_NUM_THREADS"] = std::to_string(sweep_.threads_);
    }
    running_.push_back({&run, devices,
                        ChildProcess({.executable = launcher_,
                                      .argv = std::move(argv),
                                      .environment = std::move(environment),
                                      .input = config.get(),
                                      .output = log.get(),
                                      .errors = log.get()})});
    say(concat(run.name, " has started", demand.is_on_gpus ? " on GPU " + join(devices, ",") : ""));
  }

  void collect_ends() {
    int status = 0;
    while (const pid_t child = reap_child(&status)) {
      const auto ended = std::ranges::find_if(
          running_, [&](const Running& one) { return one.launcher.pid() == child; });
      if (ended == running_.end()) continue;
      note_end(*ended->run, exit_code_of_wait_status(status));
      pool_.give_back(ended->devices);
      running_.erase(ended);
    }
  }

  void note_end(const Run& run, int code) {
    const bool has_saved = code == kExitPreempted;
    // A program that leaves politely on SIGUSR1 cannot be told from one that has finished.
    const bool was_cut_short = stop_signal_ && !has_saved && (code != 0 || stop_signal_ == SIGUSR1);
    have_all_saved_ = have_all_saved_ && !was_cut_short;
    if (!was_cut_short) run.folder.end(code);
    std::string news = concat("has failed with exit code ", code);
    if (code == 0) news = "has finished";
    if (has_saved) news = stop_signal_ ? "has saved and stopped" : "has stopped with exit code 75";
    if (was_cut_short) news = "was stopped";
    say(concat(run.name, ' ', news, " (", ++ended_, " of ", total_, ')'));
  }

  void pass_on(int signal) {
    if (signal != SIGUSR2 && !stop_signal_) {
      stop_signal_ = signal;
      waiting_.clear();
      say(concat(signal_name(signal), ": stopping; the same command goes on from here"));
    }
    for (const Running& one : running_) one.launcher.signal_group(signal);
  }

  const LocalRuns& sweep_;
  std::string launcher_ = own_executable();
  HeldSignals signals_;
  DevicePool pool_;
  std::list<std::size_t> waiting_;
  std::list<Running> running_;
  std::size_t total_;
  std::size_t ended_ = 0;
  std::optional<int> stop_signal_;
  bool have_all_saved_ = true;
};

LocalRuns::LocalRuns(const std::vector<Run>& runs, std::optional<int> parallel,
                     Environment environment)
    : runs_(runs),
      parallel_(parallel ? *parallel : runs.size()),
      environment_(std::move(environment)) {
  const bool needs_only_cores = std::ranges::all_of(
      runs, [](const Run& run) { return run.options.settings.text("hardware.device") == "cpu"; });
  const Hardware hardware =
      needs_only_cores
          ? Hardware{.cores = usable_cores()}
          : detect_hardware(with_env_table(environment_, runs.front().options.settings));
  for (const Run& run : runs) {
    try {
      demands_.push_back(demand_of(run, hardware, environment_));
    } catch (const UsageError& error) {
      throw UsageError(concat(run.name, " could not start: ", error.what()));
    }
  }
  // From the whole grid, so that a resumed run has the threads, and so the rounding, that it had.
  threads_ = threads_for_each(demands_, parallel_, hardware.cores);
}

std::vector<std::string> LocalRuns::flags_of(std::size_t index) const {
  const Demand& demand = demands_[index];
  std::vector<std::string_view> replaced = {"config"};
  if (!demand.flags.empty()) replaced.emplace_back("nproc-per-node");
  std::vector<std::string> flags = flags_to_pass_on(runs_[index].line, replaced);
  flags.insert(flags.end(), demand.flags.begin(), demand.flags.end());
  return flags;
}

std::string LocalRuns::describe(const std::vector<std::size_t>& due) const {
  std::string text;
  for (const std::size_t index : due) {
    std::vector<std::string> flags = flags_of(index);
    if (const auto config = runs_[index].line.find("config"))
      flags.push_back("--config=" + config->text);
    flags.emplace_back("--");
    text +=
        concat("xlaunch run ", bash_words(flags), ' ', bash_words(runs_[index].line.program), '\n');
  }
  return text;
}

std::optional<int> LocalRuns::run(const std::vector<std::size_t>& due) const {
  raise_descriptor_limit();
  return Session(*this, due).run();
}

}  // namespace xlaunch::sweep
