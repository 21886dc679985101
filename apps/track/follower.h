#pragma once

#include <memory>

#include "apps/track/curves.h"
#include "apps/track/log_tail.h"
#include "apps/track/observation.h"

namespace xlaunch::track {

/// In order of urgency.
enum class Backlog : std::uint8_t { kNoRunYet, kEnded, kMayGrow, kHasMore };

struct Destination {
  const Server& server;
  std::string experiment;
  bool is_watching = false;  // a log whose state is unknown counts as running
};

/// Keeps MLflow up to date with one folder. It stores nothing: the server says what it has.
class Follower {
 public:
  Follower(const std::filesystem::path& folder, const Destination& destination,
           slurm::QueueCache& queue);

  /// Sends a part of what is new. After an Outage it may be called again.
  Backlog advance();

 private:
  /// What is known of the log since it was last read from its start.
  struct Pass {
    LogTail tail;
    Curves curves;
    std::optional<std::string> first_line;
  };

  Backlog send_news();
  void send(const std::string& identity, const std::vector<AttemptRecord>& attempts, RunState state,
            const LogTail::Lines& lines);
  void start_pass();
  [[nodiscard]] std::optional<std::string> identity(const Observation& seen) const;
  MlflowRun& open_run(const std::string& identity, double start_time);
  void describe(MlflowRun& run, const std::vector<AttemptRecord>& attempts) const;

  std::filesystem::path folder_;
  const Destination& destination_;
  slurm::QueueCache& queue_;
  Notes notes_;
  std::optional<std::string> recorded_id_;  // nothing without a record
  std::unique_ptr<Pass> pass_;
  std::string identity_;  // of `run_`
  std::unique_ptr<MlflowRun> run_;
};

}  // namespace xlaunch::track
