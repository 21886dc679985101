#pragma once

#include <optional>
#include <vector>

#include "apps/common/process/child_process.h"
#include "apps/common/process/poller.h"
#include "lib/base/process_tree.h"
#include "lib/contract/status_page.h"

namespace xlaunch {

/// The process that was started for a rank, and the real program if that process is a wrapper.
///
/// A save signal kills most wrappers. The supervisor then adopts the program, and the rank ends
/// when the program does, with its exit code.
class RankProcess {
 public:
  RankProcess(const ChildProcess::Options& options, StatusPage page, Seconds grace_period);

  [[nodiscard]] pid_t pid() const { return leader_.pid(); }
  void signal_group(int signal) const;
  /// Signals the program, even outside the group, and the group except filters such as `| tee`.
  void ask_to_save(int signal, DescendantList& processes);

  /// Call it for every child of the supervisor that exits.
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
  std::vector<pid_t> ancestry_;  // the wrapped program and its ancestors
  std::optional<int> leader_status_;
  std::optional<int> program_status_;
  bool was_asked_ = false;
  bool awaits_program_ = false;
  bool is_group_empty_ = false;  // so its id may be reused
  Instant terminate_at_ = kNever;
  Instant give_up_at_ = kNever;
};

}  // namespace xlaunch
