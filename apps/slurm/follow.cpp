#include "apps/slurm/follow.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <fstream>
#include <iostream>
#include <thread>

#include "apps/common/process/child_process.h"
#include "lib/base/error.h"
#include "lib/base/signals.h"
#include "lib/base/text.h"

namespace xlaunch::slurm {
namespace {

using std::chrono::steady_clock;

constexpr std::chrono::milliseconds kLogInterval(200);
// slurmctld serves a whole cluster, so it is polled less often as the job ages.
constexpr std::chrono::seconds kLongestPollInterval(15);

struct JobState {
  std::string name;
  std::string reason;
  int exit_code = 0;
  int signal = 0;

  [[nodiscard]] bool has_ended() const {
    constexpr std::array kEnds = {"BOOT_FAIL", "CANCELLED",     "COMPLETED", "DEADLINE", "FAILED",
                                  "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"};
    return std::ranges::count(kEnds, name) > 0;
  }

  /// A job that was cancelled while it waited has the code 0, but has not succeeded.
  [[nodiscard]] int shell_code() const {
    if (exit_code != 0) return exit_code;
    if (signal != 0 && signal < NSIG) return exit_code_of_signal(signal);
    return name == "COMPLETED" ? 0 : kExitFailure;
  }
};

/// The value on the first line that starts with `line_start`, which holds no text of the user's.
std::string field(const std::string& record, std::string_view line_start, std::string_view name) {
  for (const std::string& line : split(record, '\n')) {
    if (!line.starts_with(line_start)) continue;
    for (const std::string& word : split(line, ' ')) {
      if (word.starts_with(name)) return word.substr(name.size());
    }
  }
  throw std::runtime_error(concat("scontrol shows no ", name, " in ", quote(record)));
}

int small_number(const std::string& text) {
  return static_cast<int>(parse_integer(text).value_or(kExitFailure));
}

class Follower {
 public:
  Follower(const SubmittedJob& job, const Environment& environment)
      : job_(job), environment_(environment) {}

  int run() {
    const auto start = steady_clock::now();
    while (true) {
      const auto state = ask();
      copy_log();
      if (state && state->has_ended()) {
        if (!has_read_log_) say(concat("has no log here at ", job_.log.string()));
        say(concat("has ended as ", state->name, ", with exit code ", state->shell_code()));
        return state->shell_code();
      }
      if (state && state->name == "PENDING" && state->reason != "None") {
        say(concat("is waiting (", state->reason, ')'));
      }
      const auto now = steady_clock::now();
      const auto next =
          now + std::min<steady_clock::duration>((now - start) / 10, kLongestPollInterval);
      do {
        std::this_thread::sleep_for(kLogInterval);
        copy_log();
      } while (steady_clock::now() < next);
    }
  }

 private:
  /// Nothing while the controller does not answer: jobs outlive its restarts.
  std::optional<JobState> ask() {
    std::vector<std::string> argv = {"scontrol", "show", "job", job_.id};
    if (!job_.cluster.empty()) argv.insert(argv.begin() + 1, "--clusters=" + job_.cluster);
    const CompletedProcess result = run_to_completion(argv, environment_);
    if (result.errors.find("Invalid job id") != std::string::npos) {
      copy_log();
      throw std::runtime_error(concat("SLURM has forgotten job ", job_.id, "; `sacct -j ", job_.id,
                                      "` may know its end"));
    }
    if (!result.succeeded) {
      say(concat("cannot be seen, so the wait goes on (", trim(result.errors), ')'));
      return std::nullopt;
    }
    const std::string code = field(result.output, "Requeue=", "ExitCode=");
    const std::size_t colon = code.find(':');
    return JobState{.name = field(result.output, "JobState=", "JobState="),
                    .reason = field(result.output, "JobState=", "Reason="),
                    .exit_code = small_number(code.substr(0, colon)),
                    .signal = small_number(code.substr(colon + 1))};
  }

  // Opened anew each time, as only that makes NFS show what another machine has written.
  void copy_log() {
    std::ifstream log(job_.log, std::ios::binary);
    has_read_log_ = has_read_log_ || log.is_open();
    log.seekg(copied_);
    std::array<char, 65536> block{};
    while (log.read(block.data(), block.size()).gcount() > 0) {
      std::cout.write(block.data(), log.gcount());
      copied_ += log.gcount();
    }
    std::cout.flush();
  }

  void say(const std::string& message) {
    if (message == last_message_) return;
    last_message_ = message;
    std::cerr << concat("xlaunch: job ", job_.id, ' ', message, ".\n");
  }

  const SubmittedJob& job_;
  const Environment& environment_;
  std::streamoff copied_ = 0;
  bool has_read_log_ = false;
  std::string last_message_;
};

}  // namespace

int follow(const SubmittedJob& job, const Environment& environment) {
  return Follower(job, environment).run();
}

}  // namespace xlaunch::slurm
