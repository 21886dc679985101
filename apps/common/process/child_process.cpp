#include "apps/common/process/child_process.h"

#include <spawn.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include <algorithm>
#include <boost/asio/io_context.hpp>
#include <boost/process/v2/process.hpp>
#include <csignal>
#include <thread>

#include "apps/common/process/program.h"
#include "lib/base/text.h"

namespace xlaunch {
namespace process = boost::process::v2;
namespace {

const rlimit& original_descriptor_limit() {
  static const rlimit original = [] {
    rlimit limit{};
    checked(getrlimit(RLIMIT_NOFILE, &limit), "cannot read the limit on open files");
    return limit;
  }();
  return original;
}

std::vector<char*> c_strings(std::vector<std::string>& strings) {
  std::vector<char*> pointers(strings.size() + 1);
  std::ranges::transform(strings, pointers.begin(), [](std::string& text) { return text.data(); });
  return pointers;
}

std::vector<std::string> assignments(const Environment& environment) {
  std::vector<std::string> texts;
  for (const auto& [name, value] : environment) texts.push_back(concat(name, '=', value));
  return texts;
}

std::string contents(const FileDescriptor& memory) {
  std::string text(lseek(memory.get(), 0, SEEK_END), '\0');
  text.resize(std::max<ssize_t>(0, pread(memory.get(), text.data(), text.size(), 0)));
  return text;
}

/// When one end of a pipe closes, the kernel signals the other end's owner. We hold both ends, so
/// our death kills the whole group; a parent-death signal would reach only its leader.
void arm(const Pipe& kill_pipe, pid_t group) {
  for (const int end : {kill_pipe.read_end.get(), kill_pipe.write_end.get()}) {
    fcntl(end, F_SETOWN, -group);
    fcntl(end, F_SETSIG, SIGKILL);
    fcntl(end, F_SETFL, O_ASYNC);
  }
}

void restore_signals(const std::vector<int>& ignored) {
  for (const int signal : {SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGPIPE, SIGXFSZ})
    std::signal(signal, SIG_DFL);
  for (const int signal : ignored) std::signal(signal, SIG_IGN);
  sigset_t none;
  sigemptyset(&none);
  pthread_sigmask(SIG_SETMASK, &none, nullptr);
}

/// A Boost.Process initializer.
struct Setup {
  const ChildProcess::Options& options;
  const Pipe& kill_pipe;
  int input;
  std::vector<char*> argv;
  std::vector<char*> variables;
  rlimit descriptor_limit = original_descriptor_limit();

  // Runs between fork and exec, where nothing may allocate.
  boost::system::error_code on_exec_setup(process::posix::default_launcher& launcher,
                                          const process::filesystem::path& /*executable*/,
                                          const char* const*& command_line) const {
    command_line = argv.data();  // keeps argv[0] as it was typed
    launcher.env = variables.data();
    // Without its own session, rank 0 would get SIGTTIN on reading the terminal.
    if (setsid() < 0 || prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || dup2(input, STDIN_FILENO) < 0 ||
        dup2(options.output, STDOUT_FILENO) < 0 || dup2(options.errors, STDERR_FILENO) < 0) {
      return {errno, boost::system::system_category()};
    }
    arm(kill_pipe, getpid());
    close(STDERR_FILENO + 1);  // close_all needs a free descriptor below the limit
    setrlimit(RLIMIT_NOFILE, &descriptor_limit);
    restore_signals(options.ignored_signals);
    return {};
  }
};

}  // namespace

ChildProcess::ChildProcess(const Options& options) {
  std::vector<std::string> argv = options.argv;
  std::vector<std::string> variables = assignments(options.environment);
  const FileDescriptor nothing(
      checked(open("/dev/null", O_RDONLY | O_CLOEXEC), "cannot open /dev/null"));
  const Setup setup{options, kill_pipe_, options.input.value_or(nothing.get()), c_strings(argv),
                    c_strings(variables)};

  boost::asio::io_context context;
  boost::system::error_code error;
  auto child = process::posix::default_launcher()(context.get_executor(), error, options.executable,
                                                  std::vector<std::string>{}, setup);
  if (error) throw ProgramError(options.executable, error.value());
  pid_ = child.id();
  child.detach();
}

void ChildProcess::signal_group(int signal) const { kill(-pid_, signal); }

void raise_descriptor_limit() {
  rlimit limit = original_descriptor_limit();
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

CompletedProcess run_to_completion(std::vector<std::string> argv, const Environment& environment,
                                   std::string_view input, Instant deadline) {
  const std::string executable = find_executable(argv.front(), environment);
  std::vector<std::string> variables = assignments(environment);
  const std::array streams = {memory_file(input), memory_file(""), memory_file("")};

  std::signal(SIGCHLD, SIG_DFL);  // if it was left ignored, the exit code would be thrown away
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (int stream = 0; stream < std::ssize(streams); ++stream) {
    posix_spawn_file_actions_adddup2(&actions, streams[stream].get(), stream);
  }
  pid_t child = 0;
  const int error = posix_spawn(&child, executable.c_str(), &actions, nullptr,
                                c_strings(argv).data(), c_strings(variables).data());
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) throw ProgramError(executable, error);
  int status = 0;
  const int flags = deadline == kNever ? 0 : WNOHANG;
  while (checked(waitpid(child, &status, flags), "cannot wait for a child") == 0) {
    if (Clock::now() >= deadline) {
      kill(child, SIGKILL);
      waitpid(child, nullptr, 0);
      return {.errors = "it did not answer in time"};
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  return {status == 0, contents(streams[STDOUT_FILENO]), contents(streams[STDERR_FILENO])};
}

}  // namespace xlaunch
