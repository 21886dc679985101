#pragma once

#include <sys/types.h>

#include "apps/common/process/poller.h"
#include "apps/launch/supervise/pseudo_terminal.h"

namespace xlaunch {

/// Rank 0's standard input. The rank is outside the session of the user's terminal, where the
/// kernel would let it read even in the background, so job control is done here.
///
/// In the foreground it gets the terminal itself. If it starts in the background it gets another,
/// to which lines are passed only in the foreground. A read in the background stops the job.
class TerminalInput {
 public:
  TerminalInput();

  [[nodiscard]] int descriptor() const { return relay_ ? relay_->theirs.get() : STDIN_FILENO; }

  void prepare(Poller& poller) const { poller.wake_at(next_look_); }
  void advance(pid_t rank);
  /// Sends the job SIGTTIN if the rank or a descendant is reading in the background.
  [[nodiscard]] bool stop_background_read(pid_t rank) const;

 private:
  [[nodiscard]] bool is_being_read(pid_t rank) const;
  void pass_line(const PseudoTerminal& relay, pid_t rank);

  std::optional<PseudoTerminal> relay_;
  FileDescriptor keyboard_;
  Instant next_look_ = kNever;
  Instant line_due_ = kNever;
};

}  // namespace xlaunch
