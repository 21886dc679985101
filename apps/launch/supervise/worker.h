#pragma once

#include <filesystem>
#include <optional>

#include "apps/common/plan/plan.h"
#include "apps/launch/supervise/debugger.h"
#include "apps/launch/supervise/error_file.h"
#include "apps/launch/supervise/outcome.h"
#include "apps/launch/supervise/rank_process.h"
#include "apps/launch/supervise/rank_stacks.h"
#include "apps/launch/supervise/worker_output.h"

namespace xlaunch {

/// All that it takes to start this node's workers.
struct Job {
  LaunchPlan plan;
  std::string executable;
  Environment inherited;
  OutputOptions output;
  std::string host;
  std::string secret;  // shared by the job's launchers, and kept from its workers
};

/// What differs between one start of the workers and the next.
struct Attempt {
  int number = 0;  // also counts the starts for a change of nodes
  int restart_count = 0;
  int port = 0;
  std::string run_id;
  JobAttempt identity;
  std::optional<std::filesystem::path> log_folder;
};

/// One running rank: its process, its output and its two ways of reporting an error.
class Worker {
 public:
  Worker(const Job& job, const Attempt& attempt, const WorkerPlace& place, std::optional<int> input,
         Console& console);

  void prepare(Poller& poller) const;
  void advance(const Poller& poller);
  /// Reads its output without polling.
  void read_output();
  void copy_window_size() const;

  /// To its whole process group; these do nothing once it has ended.
  void signal(int signal) const;
  void ask_to_save(int signal, DescendantList& processes);
  void ask_to_stop(int signal, DescendantList& processes);
  void kill();
  /// Tells its runtime not to save when the signal comes.
  void request_abort() { status_page_.request_abort(); }

  /// Call it for every child of the supervisor that exits.
  void note_exit(const ChildExit& exit);
  /// Records the outcome if the exits so far have ended the rank.
  void update_outcome(const OomCounter& oom_counter);
  /// The outcome so far, with the present status, state and last lines.
  [[nodiscard]] RankOutcome snapshot();
  /// Not if it has frozen, died or failed in the middle of that.
  [[nodiscard]] bool is_compiling();
  /// Null unless this rank's process is a gdb that has not ended.
  [[nodiscard]] Debugger* debugger() {
    return debugger_ && !outcome_.has_ended ? &*debugger_ : nullptr;
  }
  [[nodiscard]] const RankOutcome& outcome() const { return outcome_; }
  [[nodiscard]] RankStatus status() const { return status_page_.read(); }
  [[nodiscard]] RankStacks& stacks() { return stacks_; }
  void set_stack(std::string lines, bool was_late);

 private:
  RankProcess start(const Job& job, const Attempt& attempt, WorkerPlace place,
                    std::optional<int> input);
  void record_exit(int wait_status, const OomCounter& oom_counter);
  [[nodiscard]] std::vector<std::string> last_lines() const;

  std::optional<std::filesystem::path> log_folder_;
  StatusPage status_page_ = StatusPage::create();
  RankStacks stacks_{status_page_};
  ErrorFile error_file_;
  WorkerOutput output_;
  WorkerOutput errors_;
  std::optional<Debugger> debugger_;
  int stop_signal_ = 0;
  RankProcess process_;
  RankOutcome outcome_;
};

}  // namespace xlaunch
