#include "apps/launch/supervise/rank_process.h"

#include <algorithm>
#include <filesystem>
#include <ranges>

#include "lib/base/error.h"
#include "lib/base/signals.h"
#include "lib/base/text.h"

namespace xlaunch {
namespace {

// The end of a grandchild sends us no SIGCHLD.
constexpr Seconds kSurvivorInterval{0.1};
constexpr Seconds kInterruptTimeout{0.5};

std::string input_of(pid_t pid) {
  std::error_code gone;
  return std::filesystem::read_symlink(concat("/proc/", pid, "/fd/0"), gone);
}

/// As in `./train | tee log`. If it died, the program would die of SIGPIPE before it has saved.
bool is_filter(pid_t pid, pid_t program) {
  const std::string input = input_of(pid);
  return input.starts_with("pipe:") && input != input_of(program);
}

}  // namespace

RankProcess::RankProcess(const ChildProcess::Options& options, StatusPage page,
                         Seconds grace_period)
    : leader_(options), page_(std::move(page)), grace_period_(grace_period) {}

void RankProcess::signal_group(int signal) const {
  if (!is_group_empty_) leader_.signal_group(signal);
}

void RankProcess::ask_to_save(int signal, DescendantList& processes) {
  was_asked_ = true;
  const std::vector<pid_t> found = ancestry(wrapped_program());
  if (found.empty()) {
    signal_group(signal);
    return;
  }
  ancestry_ = found;
  for (const Descendant& process : processes.get()) {
    if (process.process_group == pid() && std::ranges::count(found, process.pid) == 0 &&
        !is_filter(process.pid, found.front())) {
      kill(process.pid, signal);
    }
  }
  // The program last, so that a wrapper which the signal kills cannot reap it first.
  for (const pid_t target : std::views::reverse(found)) kill(target, signal);
}

void RankProcess::note_exit(const ChildExit& exit) {
  const bool is_ours = std::erase(ancestry_, exit.pid) > 0 || exit.process_group == pid();
  const int code = exit_code_of_wait_status(exit.wait_status);
  if (exit.pid == pid() && !leader_status_) {
    on_leader_exit(exit.wait_status);
  } else if (exit.pid == wrapped_program()
                 ? code != 0
                 : is_ours && code == kExitPreempted && !program_status_) {
    // Never a 0: the wrapper did not get to run the rest of its script.
    program_status_ = exit.wait_status;
  }
}

void RankProcess::on_leader_exit(int wait_status) {
  leader_status_ = wait_status;
  if (page_.read().pid == pid()) return;  // it was the program itself
  // From the exit code, as an outer wrapper turns an inner one's signal into 128 + N.
  const int signal = exit_code_of_wait_status(wait_status) - exit_code_of_signal(0);
  const bool died_of_save_signal = std::ranges::count(kSaveSignals, signal) > 0;
  // The wrapper reaped the program before it died, as dash does on SIGINT.
  if (died_of_save_signal && !program_status_ && page_.read().has_saved)
    program_status_ = W_EXITCODE(kExitPreempted, 0);
  if (DescendantList processes; died_of_save_signal && !was_asked_) ask_to_save(signal, processes);
  awaits_program_ = died_of_save_signal || !ancestry_.empty() || (was_asked_ && program_status_);
  if (!awaits_program_ || !ancestry_.empty()) return;
  // Without the runtime, a program that is saving looks like any leftover process.
  give_up_at_ = from_now(grace_period_);
  // A shell's background jobs ignore SIGINT.
  if (signal == SIGINT) terminate_at_ = from_now(kInterruptTimeout);
}

void RankProcess::prepare(Poller& poller) const {
  if (awaits_program_) poller.wake_at(from_now(kSurvivorInterval));
}

std::optional<int> RankProcess::advance() {
  if (!awaits_program_) return leader_status_;
  if (has_survivors() && Clock::now() < give_up_at_) {
    if (Clock::now() >= terminate_at_) {
      terminate_at_ = kNever;
      for (const Descendant& process : descendants()) {
        if (process.process_group == pid() && ignores_signal(process.pid, SIGINT))
          kill(process.pid, SIGTERM);
      }
    }
    return std::nullopt;
  }
  awaits_program_ = false;
  return program_status_ ? program_status_ : leader_status_;
}

pid_t RankProcess::wrapped_program() const {
  const pid_t program = page_.read().pid;
  return program == pid() ? 0 : program;
}

// Zombies count, so no exit code is missed.
bool RankProcess::has_survivors() {
  is_group_empty_ = is_group_empty_ || killpg(pid(), 0) != 0;
  const bool is_program_known =
      give_up_at_ == kNever || (program_status_ && wrapped_program() != 0);
  if (!is_program_known) return !is_group_empty_;
  std::erase_if(ancestry_, [](pid_t process) { return kill(process, 0) != 0; });
  return !ancestry_.empty();
}

}  // namespace xlaunch
