#include "apps/launch/supervise/debugger.h"

#include <elf.h>
#include <sys/stat.h>

#include <fstream>

#include "apps/common/process/program.h"
#include "apps/launch/supervise/report.h"
#include "apps/launch/supervise/terminal_input.h"
#include "lib/base/error.h"
#include "lib/base/signals.h"
#include "lib/base/text.h"

namespace xlaunch {
namespace {

// The program would die of these if it went on.
constexpr std::array kCrashSignals = {SIGSEGV, SIGBUS, SIGABRT, SIGFPE, SIGILL};

std::string proc_path(const FileDescriptor& file) {
  return concat("/proc/", getpid(), "/fd/", file.get());
}

/// gdb's own exit code says nothing of a crash, and `quit 0` sets it. So each stop is recorded.
std::string gdb_script(const FileDescriptor& last_stop) {
  const std::string record = concat("dump binary value ", proc_path(last_stop), ' ');
  // The launcher sends SIGSTOP and SIGCONT on Ctrl-Z and `fg`.
  // clang-format off
  return concat("set startup-with-shell on\n"
                "set print thread-events off\n"
                "handle SIGSTOP nostop noprint nopass\n"
                "handle SIGCONT nostop noprint pass\n"
                "define hook-stop\n"
                "  if $_thread\n",
                     record, "$_siginfo.si_signo * 256 + 127\n"
                "  else\n"
                "    if $_isvoid($_exitcode)\n",
                       record, "$_exitsignal\n"
                "    else\n",
                       record, "$_exitcode * 256\n"
                "    end\n"
                "  end\n"
                "end\n");
  // clang-format on
}

std::optional<termios> terminal_modes() {
  termios modes{};
  return tcgetattr(STDIN_FILENO, &modes) == 0 ? std::optional(modes) : std::nullopt;
}

void set_terminal_modes(const std::optional<termios>& modes) {
  if (modes) tcsetattr(STDIN_FILENO, TCSANOW, &*modes);
}

/// Only for the process that the shell started.
bool is_in_background() {
  const pid_t foreground = tcgetpgrp(STDIN_FILENO);
  return foreground > 0 && foreground != getpgrp();
}

bool has_no_input() {
  struct stat input{};
  return fstat(STDIN_FILENO, &input) != 0 || (S_ISCHR(input.st_mode) && isatty(STDIN_FILENO) == 0);
}

bool is_elf_file(const std::string& path) {
  std::string start(SELFMAG, '\0');
  std::ifstream(path).read(start.data(), SELFMAG);
  return start == ELFMAG;
}

}  // namespace

std::optional<std::string> Debugger::find_blocker(const std::string& executable,
                                                  const Environment& environment) {
  try {
    find_executable("gdb", environment);
  } catch (const ProgramError&) {
    return "--debug-rank needs gdb, which is not on PATH; install it";
  }
  if (!is_elf_file(executable)) {
    return concat("--debug-rank needs a compiled program, and gdb cannot load ", quote(executable),
                  "; for a script, name its interpreter first, or the program that it starts");
  }
  if (has_no_input()) {
    return "--debug-rank needs a terminal, or gdb's commands on standard input, and has neither";
  }
  if (is_in_background()) return "--debug-rank needs the terminal; run the job in the foreground";
  return std::nullopt;
}

Debugger::Debugger()
    : last_stop_(memory_file("")),
      script_(memory_file(gdb_script(last_stop_))),
      shell_modes_(terminal_modes()) {}

ChildProcess::Options Debugger::complete(ChildProcess::Options options) const {
  Environment& environment = options.environment;
  if (const auto blocker = find_blocker(options.executable, environment))
    throw UsageError(*blocker);
  std::vector<std::string> setup = {"-x", proc_path(script_)};
  // gdb sets the last two, and quotes arguments for sh, whichever shell it then gives them to.
  for (const char* name : {"SHELL", "LINES", "COLUMNS"}) {
    const auto value = lookup(environment, name);
    setup.insert(setup.end(), {"-ex", value ? concat("set environment ", name, '=', *value)
                                            : concat("unset environment ", name)});
  }
  environment["SHELL"] = "/bin/sh";
  const auto flag = std::ranges::find(options.argv, "--args");
  // Given a bare name, gdb would look in the working folder before PATH.
  *std::next(flag) = std::exchange(options.executable, find_executable("gdb", environment));
  options.argv.insert(flag, setup.begin(), setup.end());
  options.input = STDIN_FILENO;
  options.output = STDOUT_FILENO;
  options.errors = STDERR_FILENO;
  return options;
}

void Debugger::signal_program(pid_t gdb, int signal) {
  for (const Descendant& process : descendants()) {
    if (ancestry(process.pid) == std::vector{process.pid, gdb}) kill(process.pid, signal);
  }
}

void Debugger::suspend() {
  gdb_modes_ = terminal_modes();
  set_terminal_modes(shell_modes_);
}

bool Debugger::resume() {
  if (stop_if_in_background()) return false;
  set_terminal_modes(gdb_modes_);
  return true;
}

void Debugger::read_outcome(RankOutcome& outcome, int stop_signal) const {
  int status = 0;
  struct stat file{};
  const bool has_run = pread(last_stop_.get(), &status, sizeof status, 0) == sizeof status;
  if (WIFSTOPPED(status) && std::ranges::count(kCrashSignals, WSTOPSIG(status)) > 0)
    status = W_EXITCODE(0, WSTOPSIG(status));
  if (has_run && !WIFSTOPPED(status)) {
    // The other ranks may have failed of it while gdb stayed open.
    if (fstat(last_stop_.get(), &file) == 0)
      outcome.end_unix_time_ns = file.st_mtim.tv_sec * std::nano::den + file.st_mtim.tv_nsec;
  } else if (stop_signal != 0) {
    status = W_EXITCODE(0, stop_signal);
  } else {
    status = W_EXITCODE(kExitFailure, 0);
    outcome.exception = "gdb ended before the program had finished.";
  }
  outcome.signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
  outcome.exit_code = exit_code_of_wait_status(status);
}

std::string announce_debugger(const LaunchPlan& plan, const OutputOptions& output) {
  const std::string rank = concat("rank ", plan.debug_rank.value_or(0));
  const WorkerPlan* worker = plan.debugged_worker();
  if (worker == nullptr)
    return rank + " is under gdb on another node; time-outs and restarts are off.";
  std::string text =
      rank + " is under gdb: set breakpoints, then type run. Time-outs and restarts are off.";
  const auto is_routed = [&](int stream) {
    const Route route = output.route(worker->place, stream, "");
    return !route.is_shown || route.is_logged || !route.prefix.empty();
  };
  if (is_routed(STDOUT_FILENO) || is_routed(STDERR_FILENO))
    text += "\nIts output appears with gdb's; prefixes, filters and logs are for the other ranks.";
  return text;
}

std::string announce_failure_under_debugger(const RankOutcome* cause) {
  std::string what = "the job has failed on another node";
  if (cause != nullptr) {
    // That peer is likely to be the debugged rank, which has not ended while gdb is open.
    what = identify(*cause) + (cause->blames_peer()
                                   ? " has lost a peer"
                                   : concat(" has failed with code ", cause->exit_code));
  }
  return what + "; the job ends when you quit gdb.";
}

SavedTerminalModes::SavedTerminalModes() : modes_(terminal_modes()) {}

SavedTerminalModes::~SavedTerminalModes() {
  if (!is_in_background()) set_terminal_modes(modes_);
}

}  // namespace xlaunch
