#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "apps/common/process/clock.h"
#include "apps/launch/supervise/oom_kills.h"
#include "lib/base/process_tree.h"
#include "lib/contract/status_page.h"

// How the workers ended, and which of them is to blame.
namespace xlaunch {

// Stopping the rank that is to blame while it unwinds would lose its message and its exit code.
inline constexpr Seconds kLongestWaitForCause{3};
// Below the 5 s by which the runtime's own time-out follows the launcher's.
inline constexpr Seconds kLongestWaitForSample{2};

/// It has reported an error that no peer caused.
inline bool has_own_error(const RankStatus& status) {
  return status.failure && !status.failure->caused_by_peer;
}

struct RankOutcome {
  int rank = 0;
  int pid = 0;
  bool has_ended = false;
  int exit_code = 0;  // 128 + signal, for a signal
  int signal = 0;
  bool was_stopped = false;  // the launcher signalled it before it ended
  bool was_killed = false;   // and then had to send SIGKILL
  std::int64_t end_unix_time_ns = 0;
  RankStatus status;
  std::string exception;  // from the status page or the error file
  std::vector<std::string> last_lines;
  ProcessState state = ProcessState::kUnknown;  // in a snapshot of one that has not ended
  OomKills oom_kills;                           // during its life, if SIGKILL ended it
  std::string host;
  bool is_on_xla = false;  // so its device is not to be called a GPU
  std::string stack;       // indented lines: where it failed, or was in a stall
  bool was_late = false;   // in that stall

  /// It exited with 0 of its own accord.
  [[nodiscard]] bool has_finished() const;
  /// It was preempted, and exited with its part of the state saved.
  [[nodiscard]] bool has_saved() const;
  /// It ended badly before it was asked to, or had reported an error of its own.
  [[nodiscard]] bool has_failed() const;
  /// Of a snapshot.
  [[nodiscard]] bool is_frozen() const;
  /// It failed in a collective, so the cause is another rank.
  [[nodiscard]] bool blames_peer() const;
};

/// The rank whose failure started it all; null when none failed.
const RankOutcome* first_cause(const std::vector<RankOutcome>& ranks);

/// The first rank that ended with neither 0 nor a saved state, whether or not it was asked to stop.
const RankOutcome* first_bad_end(const std::vector<RankOutcome>& ranks);

/// Whether a rank saved and exited on a signal other than the launcher's own stop.
bool is_preempted(const std::vector<RankOutcome>& ranks);

/// Whether the job is preempted, or a rank died of SIGUSR1, as one does that is still starting.
bool was_asked_to_save(const std::vector<RankOutcome>& ranks);

/// The exit code of an attempt, on one node or several. No other code decides that a job has
/// succeeded: this is 0 only if all `world_size` ranks exited with 0 of their own accord.
/// `stop_signal` is the one that a launcher was stopped with, if any.
int job_exit_code(const std::vector<RankOutcome>& ranks, std::size_t world_size,
                  std::optional<int> stop_signal);

}  // namespace xlaunch
