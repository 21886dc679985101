#include "apps/common/process/child_process.h"

#include <sys/prctl.h>
#include <sys/resource.h>

#include <boost/asio/io_context.hpp>
#include <boost/process/v2/process.hpp>

#include "apps/common/process/program.h"
#include "apps/common/process/signals.h"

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

std::vector<const char*> c_strings(const std::vector<std::string>& strings) {
  std::vector<const char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (const std::string& text : strings) pointers.push_back(text.c_str());
  pointers.push_back(nullptr);
  return pointers;
}

/// When one end of a pipe closes, the kernel signals the owner of the other. With both ends ours
/// and both armed, our death kills the group, where a parent-death signal reaches only its leader.
void arm(const Pipe& tripwire, pid_t group) {
  for (const int end : {tripwire.read_end.get(), tripwire.write_end.get()}) {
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
  const Pipe& tripwire;
  int input;
  std::vector<const char*> argv;
  std::vector<const char*> variables;
  rlimit descriptor_limit = original_descriptor_limit();

  // Runs between fork and exec, where nothing may allocate.
  boost::system::error_code on_exec_setup(process::posix::default_launcher& launcher,
                                          const process::filesystem::path& /*executable*/,
                                          const char* const*& command_line) const {
    command_line = argv.data();  // keeps argv[0] as it was typed
    launcher.env = variables.data();
    // In a mere process group, reading the terminal would stop rank 0 with SIGTTIN.
    if (setsid() < 0 || prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || dup2(input, STDIN_FILENO) < 0 ||
        dup2(options.output, STDOUT_FILENO) < 0 || dup2(options.errors, STDERR_FILENO) < 0) {
      return {errno, boost::system::system_category()};
    }
    arm(tripwire, getpid());
    close(STDERR_FILENO + 1);  // close_all needs a number under the limit, to list the rest
    setrlimit(RLIMIT_NOFILE, &descriptor_limit);
    restore_signals(options.ignored_signals);
    return {};
  }
};

}  // namespace

ChildProcess::ChildProcess(const Options& options) {
  std::vector<std::string> variables;
  variables.reserve(options.environment.size());
  for (const auto& [name, value] : options.environment) {
    variables.push_back(std::string(name).append("=").append(value));
  }
  const FileDescriptor nothing(
      checked(open("/dev/null", O_RDONLY | O_CLOEXEC), "cannot open /dev/null"));
  const Setup setup{options, tripwire_, options.input.value_or(nothing.get()),
                    c_strings(options.argv), c_strings(variables)};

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

}  // namespace xlaunch
