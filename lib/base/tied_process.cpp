#include "lib/base/tied_process.h"

#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>

namespace xlaunch {
namespace {

constexpr long kCloseRangeCall = 436;  // on every architecture; older headers lack it
constexpr int kExitCannotRun = 127;

struct ProgramStart {
  std::vector<char*> arguments;
  std::vector<char*> variables;
  std::vector<FileDescriptor> descriptors;  // numbered above all of their places
  pid_t parent = getpid();
  long most_descriptors = sysconf(_SC_OPEN_MAX);
};

std::vector<char*> null_terminated(std::vector<std::string>& texts) {
  std::vector<char*> pointers;
  pointers.reserve(texts.size() + 1);
  for (std::string& text : texts) pointers.push_back(text.data());
  pointers.push_back(nullptr);
  return pointers;
}

/// It shares our memory, so it makes system calls only.
[[noreturn]] void become_program(const ProgramStart& start) {
  setpgid(0, 0);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != start.parent) _exit(kExitCannotRun);
  int next = 0;
  for (const FileDescriptor& descriptor : start.descriptors) dup2(descriptor.get(), next++);
  if (syscall(kCloseRangeCall, next, ~0U, 0) != 0) {
    for (; next < start.most_descriptors; ++next) close(next);
  }
  for (int number = 1; number < NSIG; ++number) {
    static_cast<void>(signal(number, SIG_IGN));  // drops one that was meant for our group
    static_cast<void>(signal(number, SIG_DFL));
  }
  sigset_t none;
  sigemptyset(&none);
  pthread_sigmask(SIG_SETMASK, &none, nullptr);
  execve(start.arguments.front(), start.arguments.data(), start.variables.data());
  _exit(kExitCannotRun);
}

/// Returns the pid, or minus the error.
pid_t start_program(const ProgramStart& start) {
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, nullptr);
  // fork would copy a training process's page tables, and posix_spawn cannot set PDEATHSIG.
  const pid_t pid = vfork();  // NOLINT(bugprone-unsafe-functions)
  if (pid == 0) become_program(start);
  return pid < 0 ? -errno : pid;
}

}  // namespace

TiedProcess::TiedProcess(std::vector<std::string> command, const Environment& environment,
                         const std::vector<int>& descriptors) {
  std::vector<std::string> variables;
  for (const auto& [name, value] : environment) (variables.emplace_back(name) += '=') += value;
  ProgramStart start{null_terminated(command), null_terminated(variables)};
  for (const int descriptor : descriptors) {
    start.descriptors.emplace_back(checked(
        fcntl(descriptor, F_DUPFD_CLOEXEC, static_cast<int>(descriptors.size())), "cannot dup"));
  }
  std::promise<pid_t> started;
  std::future<pid_t> pid = started.get_future();
  parent_ = std::jthread(
      [&start, started = std::move(started), is_done = is_done_.get_future()]() mutable {
        started.set_value(start_program(start));
        is_done.wait();
      });
  pid_ = pid.get();
  if (pid_ > 0) return;
  is_done_.set_value();
  throw std::system_error(-pid_, std::generic_category(), "cannot start " + command.front());
}

TiedProcess::~TiedProcess() {
  if (!exit_code()) {
    killpg(pid_, SIGKILL);
    while (waitpid(pid_, nullptr, 0) < 0 && errno == EINTR) continue;
  }
  is_done_.set_value();
}

std::optional<int> TiedProcess::exit_code() {
  // If the program that we are part of has reaped it, the status stays 0.
  if (int status = 0; !exit_code_ && waitpid(pid_, &status, WNOHANG) != 0)
    exit_code_ = WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
  return exit_code_;
}

}  // namespace xlaunch
