#pragma once

#include <list>
#include <optional>
#include <vector>

#include "apps/launch/supervise/terminal_input.h"
#include "apps/launch/supervise/worker.h"

namespace xlaunch {

/// This node's workers and all that they started, as processes: their input, signals and job
/// control. WorkerGroup decides when they are to end.
class WorkerSet {
 public:
  /// Starts them.
  WorkerSet(const Job& job, const Attempt& attempt, Console& console);

  auto begin() { return workers_.begin(); }
  auto end() { return workers_.end(); }
  [[nodiscard]] auto begin() const { return workers_.begin(); }
  [[nodiscard]] auto end() const { return workers_.end(); }

  void prepare_input(Poller& poller) const;
  void advance_input();

  /// Null unless a rank here is under a gdb that has not ended.
  [[nodiscard]] Worker* debugged();
  [[nodiscard]] bool have_all_ended() const;
  /// A rank has reported an error of its own, and has not yet exited.
  [[nodiscard]] bool is_any_unwinding() const;
  [[nodiscard]] std::vector<RankOutcome> outcomes() const;
  std::vector<RankOutcome> snapshots();

  void ask_to_save(int signal);
  void ask_to_stop(int signal);
  /// Sends SIGTERM to what the ranks have left behind, unless it has had that with them.
  void stop_leftovers() const;
  void kill();
  void forward(int signal) const;

  /// Stops or continues them all, if that is a change. Those that are ending need no terminal.
  void set_suspended(bool is_suspended, bool needs_terminal);
  [[nodiscard]] bool is_suspended() const { return is_suspended_; }

 private:
  void signal_everything(int signal) const;

  std::optional<TerminalInput> input_;  // on the node of rank 0
  std::list<Worker> workers_;
  int stop_signal_ = 0;
  bool is_suspended_ = false;
};

}  // namespace xlaunch
