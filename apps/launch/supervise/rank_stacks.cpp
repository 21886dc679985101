#include "apps/launch/supervise/rank_stacks.h"

#include <sys/syscall.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <map>

#include "lib/base/process_tree.h"
#include "lib/base/stack/stack_reports.h"
#include "lib/base/text.h"

namespace xlaunch {
namespace {

constexpr off_t kMostStackBytes = off_t{16} << 20U;
constexpr std::size_t kMostSampledThreads = 256;

/// A thread, as /proc showed it at one moment.
class ThreadState {
 public:
  ThreadState(pid_t process, pid_t thread) : folder_(concat("/proc/", process, "/task/", thread)) {
    std::ifstream file(folder_ + "/status");
    for (std::string name, value; file >> name && std::getline(file, value);)
      fields_[name] = trim(value);
  }

  [[nodiscard]] bool handles_requests() const { return has_sample_signal("SigCgt:"); }

  /// Why it is not to be asked, if so.
  [[nodiscard]] std::string_view obstacle(bool may_interrupt) const {
    if (is_in_state("Tt")) return "it is stopped";
    if (has_sample_signal("SigBlk:")) return "it has blocked SIGURG";
    if (!may_interrupt && !is_in_state("RD") && !is_in_restarted_call())
      return "a signal could end its sleep early, so none is sent before the time-out";
    return "";
  }

 private:
  [[nodiscard]] bool is_in_state(std::string_view letters) const {
    const auto state = fields_.find("State:");
    return state != fields_.end() && state->second.find_first_of(letters) == 0;
  }

  [[nodiscard]] bool has_sample_signal(const std::string& mask) const {
    const auto digits = fields_.find(mask);
    return digits != fields_.end() &&
           (std::strtoull(digits->second.c_str(), nullptr, 16) >> (kSampleSignal - 1U) & 1U) != 0;
  }

  /// The kernel repeats these after a handler, or, for a lock or a condition, the C library does.
  [[nodiscard]] bool is_in_restarted_call() const {
    constexpr std::array kRestarted = {SYS_futex,  SYS_read,  SYS_readv,  SYS_write, SYS_writev,
                                       SYS_openat, SYS_wait4, SYS_waitid, SYS_flock, SYS_fcntl};
    std::string call;
    std::ifstream(folder_ + "/syscall") >> call;
    return call == "running" ||
           std::ranges::count(kRestarted, parse_integer(call).value_or(-1)) > 0;
  }

  std::string folder_;
  std::map<std::string, std::string> fields_;
};

std::vector<pid_t> threads_of(pid_t process) {
  std::vector<pid_t> threads;
  std::error_code gone;
  for (std::filesystem::directory_iterator entry(concat("/proc/", process, "/task"), gone);
       entry != end(entry) && threads.size() < kMostSampledThreads; entry.increment(gone)) {
    threads.push_back(std::stoi(entry->path().filename()));
  }
  return threads;
}

}  // namespace

std::string read_memory_file(const FileDescriptor& file, off_t start) {
  const off_t size = std::clamp(lseek(file.get(), 0, SEEK_END) - start, off_t{0}, kMostStackBytes);
  std::string text(size, '\0');
  text.resize(std::max<ssize_t>(0, pread(file.get(), text.data(), text.size(), start)));
  return text;
}

std::vector<RawStack> RankStacks::read_from(off_t start) const {
  std::string text = read_memory_file(file_, start);
  std::erase(text, '\0');  // which would part two ranks for the symbolizer
  return parse_stacks(text);
}

std::string RankStacks::of_failure(const RankStatus& status) const {
  std::vector<RawStack> stacks = read_from(0);
  std::erase_if(stacks, [](const RawStack& stack) { return stack.is_sample; });
  if (stacks.empty()) return "";
  // The page keeps the first error. Otherwise the last program of a wrapper script has ended it.
  return (status.failure ? stacks.front() : stacks.back()).text;
}

void RankStacks::request_sample(const RankStatus& status, pid_t session, Request request) {
  sample_start_ = lseek(file_.get(), 0, SEEK_END);
  asked_.clear();
  obstacle_.clear();
  const pid_t main_thread = status.sampled_thread;
  if (main_thread == 0 || process_state(status.pid, session) == ProcessState::kUnknown) return;
  const ThreadState main(status.pid, main_thread);
  if (!main.handles_requests()) return;
  const auto ask = [&](pid_t thread) {
    if (syscall(SYS_tgkill, status.pid, thread, kSampleSignal) == 0) asked_.insert(thread);
  };
  obstacle_ = main.obstacle(request.may_interrupt);
  if (obstacle_.empty()) {
    ask(main_thread);
    obstacle_ = "it did not answer in time";
  }
  if (!request.is_for_all_threads) return;
  for (const pid_t thread : threads_of(status.pid)) {
    if (thread != main_thread &&
        ThreadState(status.pid, thread).obstacle(request.may_interrupt).empty())
      ask(thread);
  }
}

std::vector<RawStack> RankStacks::answers() const {
  std::set<pid_t> awaited = asked_;
  std::vector<RawStack> stacks;
  for (RawStack& stack : read_from(sample_start_)) {
    if (stack.is_sample && stack.is_whole && awaited.erase(stack.thread) > 0)
      stacks.push_back(std::move(stack));
  }
  return stacks;
}

bool RankStacks::is_answered() const { return answers().size() == asked_.size(); }

std::string RankStacks::sample() const {
  std::string text;
  for (const RawStack& stack : answers()) text += stack.text;
  return text;
}

std::string RankStacks::explain_gap() const {
  if (obstacle_.empty() || std::ranges::any_of(answers(), &RawStack::is_main)) return "";
  return concat("  Not known: ", obstacle_, '.');
}

}  // namespace xlaunch
