#pragma once

#include <optional>
#include <vector>

#include "apps/common/process/child_process.h"
#include "apps/common/process/poller.h"
#include "apps/common/process/process_tree.h"
#include "lib/contract/status_page.h"

namespace xlaunch {

/// The process that was started for a rank, and the program under it if that is a wrapper.
///
/// A signal on which the program saves kills most wrappers. The rank then lasts as long as the
/// program, which the supervisor adopts, and has the program's exit code.
class RankProcess {
 public:
  RankProcess(const ChildProcess::Options& options, StatusPage page, Seconds grace_period);

  [[nodiscard]] pid_t pid() const { return leader_.pid(); }
  void signal_group(int signal) const;
  /// Signals the program wherever it is, and the group but for filters of the program's output.
  void ask_to_save(int signal, DescendantList& processes);

  /// Any child of the supervisor has ended.
  void note_exit(const ChildExit& exit);
  void prepare(Poller& poller) const;
  /// The rank's wait status, once it has ended.
  std::optional<int> advance();

 private:
  void on_leader_exit(int wait_status);
  /// 0 unless the runtime has attached in another process than the leader.
  [[nodiscard]] pid_t wrapped_program() const;
  bool has_survivors();

  ChildProcess leader_;
  StatusPage page_;
  Seconds grace_period_;
  std::vector<pid_t> lineage_;  // the wrapped program and its ancestors
  std::optional<int> leader_status_;
  std::optional<int> program_status_;
  bool was_asked_ = false;
  bool awaits_program_ = false;
  bool is_group_empty_ = false;  // so its number may be another's
  Instant terminate_at_ = kNever;
  Instant give_up_at_ = kNever;
};

}  // namespace xlaunch
