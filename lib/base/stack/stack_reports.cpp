#include "lib/base/stack/stack_reports.h"

#include <sys/prctl.h>
#include <sys/syscall.h>

#include <atomic>
#include <cstdlib>
#include <map>

#include "lib/base/find_program.h"
#include "lib/base/signals.h"
#include "lib/base/stack/raw_stack.h"
#include "lib/base/text.h"

namespace xlaunch {
namespace {

constexpr std::array kCrashSignals = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT};
constexpr std::size_t kSignalStackBytes = std::size_t{256} << 10U;
constexpr unsigned kLongestCaptureSeconds = 3;

/// All that a handler would otherwise have to allocate.
struct Reporter {
  pid_t process = getpid();
  pid_t main_thread = current_thread_id();
  std::string file;
  std::string symbolizer;
  std::map<int, std::string> headings;  // by signal, and 0 for an exception
};

std::atomic<const Reporter*> latest_reporter = nullptr;
std::atomic<bool> is_writing_stack = false;
std::atomic<bool> omits_crash_stack = false;
std::atomic<pid_t> crashed_thread = 0;
siginfo_t first_crash;
CapturedStack interrupted_stack;

/// Null in a forked child, which is no rank.
const Reporter* own_reporter() {
  const Reporter* reporter = latest_reporter;
  return reporter != nullptr && reporter->process == getpid() ? reporter : nullptr;
}

/// It gives up in the end, as this thread may hold a lock that the present writer waits for.
template <typename Work>
void as_only_writer(const Work& work) {
  constexpr timespec kPause{.tv_nsec = 1'000'000};
  for (int pauses = 0; is_writing_stack.exchange(true); ++pauses) {
    if (pauses == 2000) return;
    nanosleep(&kPause, nullptr);
  }
  work();
  is_writing_stack = false;
}

/// It shares our memory, so it makes system calls only.
[[noreturn]] void become_symbolizer(const Reporter& reporter, const char* heading, int input) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  dup2(input, STDIN_FILENO);
  dup2(STDERR_FILENO, STDOUT_FILENO);
  execl(reporter.symbolizer.c_str(), reporter.symbolizer.c_str(), heading, nullptr);
  _exit(1);
}

bool run_symbolizer(const Reporter& reporter, const char* heading, int input) {
  // fork would run the program's atfork handlers, which take locks.
  const pid_t child = vfork();  // NOLINT(bugprone-unsafe-functions)
  if (child == 0) become_symbolizer(reporter, heading, input);
  int status = 0;
  while (child > 0 && waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
  return child > 0 && status == 0;
}

bool send_to_launcher(const Reporter& reporter, const CapturedStack& stack, std::string_view kind) {
  // By its path, as the program may have closed a descriptor that we kept.
  const FileDescriptor file(open(reporter.file.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC));
  if (file.is_open())
    write_raw_stack(file.get(), stack, kind, current_thread_id() == reporter.main_thread);
  return file.is_open();
}

void report_stack(const Reporter& reporter, const CapturedStack& stack, int signal) {
  const std::string_view kind = signal == 0 ? "throw" : "crash";
  if (send_to_launcher(reporter, stack, kind)) return;
  const std::string& heading = reporter.headings.at(signal);
  if (const FileDescriptor raw(memfd_create("xlaunch-stack", 0)); raw.is_open()) {
    write_raw_stack(raw.get(), stack, kind, current_thread_id() == reporter.main_thread);
    lseek(raw.get(), 0, SEEK_SET);
    if (run_symbolizer(reporter, heading.c_str(), raw.get())) return;
  }
  write_parts(STDERR_FILENO, {heading, "\n"});
  write_program_frames(STDERR_FILENO, stack);
  write_parts(STDERR_FILENO, {"  ", kNoNames, "\n"});
}

/// With system calls, as glibc before 2.34 keeps these functions in a library of their own.
void send_signal_after(unsigned seconds, int signal) {
  sigevent event{};
  event.sigev_notify = SIGEV_SIGNAL;
  event.sigev_signo = signal;
  const itimerspec delay{.it_value = {.tv_sec = seconds}};
  if (int timer = 0; syscall(SYS_timer_create, CLOCK_MONOTONIC, &event, &timer) == 0)
    syscall(SYS_timer_settime, timer, 0, &delay, nullptr);
}

/// The signal comes again when the handler has returned, so a core dump shows the crash itself.
void repeat_with_default_action(const siginfo_t& info) {
  const sigset_t blocked = signal_set(std::array{info.si_signo});
  pthread_sigmask(SIG_BLOCK, &blocked, nullptr);
  (void)std::signal(info.si_signo, SIG_DFL);
  if (syscall(SYS_rt_tgsigqueueinfo, getpid(), current_thread_id(), info.si_signo, &info) != 0)
    (void)std::raise(info.si_signo);
}

/// Or another thread could end the process in its own way, even with 0, during the report.
void wait_if_crashing() {
  while (crashed_thread != 0 && own_reporter() != nullptr) pause();
}

void on_crash(int signal, siginfo_t* info, void* context) {
  const Reporter* reporter = own_reporter();
  if (reporter == nullptr || omits_crash_stack) {
    repeat_with_default_action(*info);
    return;
  }
  if (info->si_code > 0) abandon_faulty_capture();
  if (pid_t first = 0; crashed_thread.compare_exchange_strong(first, current_thread_id())) {
    first_crash = *info;
    // Neither a deadlock in the report nor a closed pipe may change how the process ends.
    send_signal_after(
        kLongestCaptureSeconds + (reporter->file.empty() ? kLongestSymbolizingSeconds : 0), signal);
    (void)std::signal(SIGPIPE, SIG_IGN);
    as_only_writer([&] {
      capture_interrupted_stack(interrupted_stack, *info, context);
      report_stack(*reporter, interrupted_stack, signal);
    });
  } else if (first != current_thread_id() && info->si_code != SI_TIMER) {
    wait_if_crashing();
  }
  repeat_with_default_action(first_crash);
}

void on_sample(int /*signal*/, siginfo_t* info, void* context) {
  const Reporter* reporter = own_reporter();
  if (reporter == nullptr || info->si_code != SI_TKILL) return;  // a socket sends it too
  const int error = errno;
  as_only_writer([&] {
    capture_interrupted_stack(interrupted_stack, *info, context);
    send_to_launcher(*reporter, interrupted_stack, "sample");
  });
  errno = error;
}

bool handle_if_free(int signal, void (*handler)(int, siginfo_t*, void*), int flags) {
  struct sigaction action{};
  sigaction(signal, nullptr, &action);
  if (action.sa_handler != SIG_DFL) return action.sa_sigaction == handler;
  action.sa_sigaction = handler;
  action.sa_flags = SA_SIGINFO | flags;
  action.sa_mask = signal_set(std::array{kSampleSignal});
  return sigaction(signal, &action, nullptr) == 0;
}

/// For the handler, when this thread's own stack has overflowed.
void give_thread_signal_stack() {
  stack_t stack{};
  if (sigaltstack(nullptr, &stack) != 0 || stack.ss_flags != SS_DISABLE) return;
  stack = {.ss_sp = mmap(nullptr, kSignalStackBytes, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
           .ss_size = kSignalStackBytes};
  if (stack.ss_sp != MAP_FAILED) sigaltstack(&stack, nullptr);
}

}  // namespace

pid_t start_stack_reports(const std::string& file, int rank) {
  if (own_reporter() == nullptr) {
    auto* reporter = new Reporter{.file = file};  // never freed: a crash may come during exit
    if (file.empty()) reporter->symbolizer = find_program(kSymbolizer).value_or("");
    reporter->headings[0] = concat("xlaunch: the stack of rank ", rank, ':');
    for (const int signal : kCrashSignals) {
      reporter->headings[signal] =
          concat("xlaunch: rank ", rank, " got ", signal_name(signal), ". Its stack:");
    }
    capture_own_stack(interrupted_stack);  // the unwinder sets itself up on its first use
    crashed_thread = 0;
    is_writing_stack = false;
    latest_reporter = reporter;
    (void)std::atexit(wait_if_crashing);
    give_thread_signal_stack();
    for (const int signal : kCrashSignals)
      handle_if_free(signal, on_crash, SA_ONSTACK | SA_NODEFER);
  }
  const bool answers = !file.empty() && handle_if_free(kSampleSignal, on_sample, SA_RESTART);
  return answers ? latest_reporter.load()->main_thread : 0;
}

void report_thrown_stack(const CapturedStack& stack) {
  if (const Reporter* reporter = own_reporter())
    as_only_writer([&] { report_stack(*reporter, stack, 0); });
}

void omit_crash_stack() { omits_crash_stack = true; }

}  // namespace xlaunch
