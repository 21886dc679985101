#pragma once

#include <optional>
#include <string>
#include <vector>

#include "apps/common/process/child_process.h"
#include "apps/common/process/poller.h"
#include "lib/base/process_tree.h"

namespace xlaunch {

/// One run of xlaunch-symbolize, beside the event loop. Destroying this kills it.
class Symbolizer {
 public:
  /// The raw stacks of each rank, which may be empty.
  explicit Symbolizer(std::vector<std::string> raw);

  void prepare(Poller& poller) const { poller.wake_at(deadline_); }
  void note_exit(const ChildExit& exit);
  void give_up_within(Seconds delay) { deadline_ = std::min(deadline_, from_now(delay)); }

  [[nodiscard]] bool is_done() const { return !child_ || Clock::now() >= deadline_; }
  /// The lines for each rank: with objects and offsets, unless the program has succeeded.
  [[nodiscard]] std::vector<std::string> results() const;

 private:
  std::vector<std::string> raw_;
  FileDescriptor output_;
  std::optional<ChildProcess> child_;
  Instant deadline_;
  bool has_succeeded_ = false;
};

}  // namespace xlaunch
