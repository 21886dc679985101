#include "apps/launch/supervise/terminal_input.h"

#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <csignal>
#include <filesystem>
#include <fstream>

#include "lib/base/error.h"
#include "lib/base/process_tree.h"
#include "lib/base/text.h"

namespace xlaunch {
namespace {

constexpr Seconds kInputInterval{0.1};
// Typed-ahead input may be meant for the shell, but a rank that waits in select is undetectable.
constexpr Seconds kLongestHeldLine{2};

enum class JobState : std::uint8_t { kNoTerminal, kForeground, kBackground, kOrphaned };

/// Of our parent, the process that the shell started, on our standard input's terminal.
JobState job_state() {
  unsigned device = 0;
  if (ioctl(STDIN_FILENO, TIOCGDEV, &device) != 0) return JobState::kNoTerminal;
  const auto terminal = controlling_terminal(getppid());
  if (!terminal || terminal->device != device) return JobState::kNoTerminal;
  if (terminal->foreground_group == getpgid(getppid())) return JobState::kForeground;
  return is_orphaned(getppid()) ? JobState::kOrphaned : JobState::kBackground;
}

/// Whether a thread of the process or of a descendant is blocked in a read of the device.
bool reads_device(pid_t pid, dev_t device) {
  std::error_code gone;
  for (std::filesystem::directory_iterator thread(concat("/proc/", pid, "/task"), gone), end;
       thread != end; thread.increment(gone)) {
    long call = -1;
    unsigned long descriptor = 0;
    struct stat file{};
    if (std::ifstream(thread->path() / "syscall") >> call >> std::hex >> descriptor &&
        (call == SYS_read || call == SYS_readv) &&
        stat(concat("/proc/", pid, "/fd/", descriptor).c_str(), &file) == 0 &&
        S_ISCHR(file.st_mode) && file.st_rdev == device) {
      return true;
    }
    std::ifstream children(thread->path() / "children");
    for (pid_t child = 0; children >> child;) {
      if (reads_device(child, device)) return true;
    }
  }
  return false;
}

bool has_input(int descriptor) {
  pollfd entry{descriptor, POLLIN, 0};
  return poll(&entry, 1, 0) > 0;
}

}  // namespace

bool stop_if_in_background() {
  const pid_t job = getpgid(getppid());
  return job_state() == JobState::kBackground && job > 1 && killpg(job, SIGTTIN) == 0;
}

TerminalInput::TerminalInput() {
  const JobState state = job_state();
  if (state == JobState::kNoTerminal) return;
  next_check_ = Clock::now();
  if (state == JobState::kForeground) return;
  relay_ = open_pseudo_terminal();
  if (!relay_) {
    throw UsageError(
        "a job in the background needs a pseudo-terminal for its input, and none is to be had; "
        "start it with </dev/null");
  }
  fcntl(relay_->ours.get(), F_SETFL, O_NONBLOCK);
  // Reopened, or the shell would share O_NONBLOCK. After `su` this fails.
  keyboard_ = FileDescriptor(open("/proc/self/fd/0", O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));
}

void TerminalInput::advance(pid_t rank) {
  if (Clock::now() < next_check_) return;
  next_check_ = from_now(kInputInterval);
  if (stop_background_read(rank) || !relay_) return;
  const JobState state = job_state();
  if (state == JobState::kForeground) {
    pass_line(*relay_, rank);
  } else if (state != JobState::kBackground) {
    relay_->ours.close();  // nobody can bring it to the foreground, so its reads fail
    next_check_ = kNever;
  }
}

bool TerminalInput::stop_background_read(pid_t rank) const {
  return next_check_ != kNever && job_state() == JobState::kBackground && is_being_read(rank) &&
         stop_if_in_background();
}

bool TerminalInput::is_being_read(pid_t rank) const {
  struct stat input{};
  return fstat(descriptor(), &input) == 0 && reads_device(rank, input.st_rdev);
}

void TerminalInput::pass_line(const PseudoTerminal& relay, pid_t rank) {
  const int keyboard = keyboard_.is_open() ? keyboard_.get() : STDIN_FILENO;
  if (!has_input(keyboard) || has_input(relay.theirs.get())) {
    line_due_ = kNever;
    return;
  }
  line_due_ = std::min(line_due_, from_now(kLongestHeldLine));
  if (Clock::now() < line_due_ && !is_being_read(rank)) return;
  line_due_ = kNever;
  std::string line(4096, '\0');
  const ssize_t size = read(keyboard, line.data(), line.size());
  if (size < 0) return;
  line.resize(static_cast<std::size_t>(size));
  if (!line.ends_with('\n')) line += CEOF;  // it was ended by Ctrl-D
  std::ignore = write(relay.ours.get(), line.data(), line.size());
}

}  // namespace xlaunch
