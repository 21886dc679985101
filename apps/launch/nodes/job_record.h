#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace xlaunch {

/// How far a job has come: all that a coordinator leaves to the next.
struct JobProgress {
  std::string job;                   // its token
  std::int64_t next_generation = 0;  // above that of every start so far
  int ended_attempts = 0;
  int restarts = 0;
  int nodes = 0;  // that a new coordinator can expect, itself included
  bool is_running = false;
  std::optional<int> exit_code;  // once the job has ended
  std::string report;            // and what every node then prints

  bool operator==(const JobProgress&) const = default;
};

/// What etcd keeps under a --rdzv-id.
struct JobRecord {
  std::string coordinator;  // a token of the launcher that wrote this
  std::string address;
  int port = 0;
  JobProgress progress;
  /// Of the job that had this id before, for its launchers that are slow to ask.
  std::string previous_job;
  int previous_exit_code = 0;

  bool operator==(const JobRecord&) const = default;
  [[nodiscard]] std::string encode() const;
  /// Throws ProtocolError.
  static JobRecord decode(std::string_view bytes);
};

}  // namespace xlaunch
