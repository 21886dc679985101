#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "apps/common/process/clock.h"
#include "lib/base/environment.h"
#include "lib/base/file_descriptor.h"

namespace xlaunch {

/// A program in a session of its own. The kernel kills its whole process group when this object is
/// destroyed or this process dies. The caller collects its exit, with reap_child.
class ChildProcess {
 public:
  struct Options {
    std::string executable;
    std::vector<std::string> argv;
    Environment environment;
    std::optional<int> input;  // else an empty one
    int output = STDOUT_FILENO;
    int errors = STDERR_FILENO;
    std::vector<int> ignored_signals;
  };

  /// Throws ProgramError when the file cannot be executed.
  explicit ChildProcess(const Options& options);

  [[nodiscard]] pid_t pid() const { return pid_; }
  /// Only until it is reaped: after that the pid may be reused.
  void signal_group(int signal) const;

 private:
  Pipe kill_pipe_ = make_pipe();
  pid_t pid_ = 0;
};

/// Each worker costs several descriptors. Children still start with the original limit.
void raise_descriptor_limit();

struct CompletedProcess {
  bool succeeded = false;
  std::string output;
  std::string errors;
};

/// Runs a program from PATH to its end, or kills it at the deadline, which `errors` then says.
/// Throws ProgramError when it cannot be started.
CompletedProcess run_to_completion(std::vector<std::string> argv, const Environment& environment,
                                   std::string_view input = "", Instant deadline = kNever);

}  // namespace xlaunch
