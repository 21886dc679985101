#pragma once

#include <functional>
#include <future>

#include "apps/launch/supervise/event_loop.h"

namespace xlaunch {

/// The launcher's part of the record of a run, in the folder that rank 0 names. A thread does the
/// writing, so that a file server which hangs does not hold up the event loop.
class LaunchRecord {
 public:
  LaunchRecord(const Job& job, EventLoop& loop);

  /// Records how `work` ends: with the exit code that it returns, or with an error.
  int run_job(const std::function<int()>& work);

  void begin_attempt(const JobAttempt& attempt, bool has_rank_0);
  /// Call it as the ranks run, and when they have ended.
  void follow(const WorkerGroup& group);
  /// Adds to the report of the present attempt, or else of the last.
  void report(const std::string& text);
  /// The run counts as running until the job ends. Does nothing between attempts.
  void end_attempt(int exit_code);

 private:
  class Files;
  void end_job(int exit_code);
  void post(std::function<void(Files&)> work);
  void await_writes();
  void warn(const std::string& why);
  [[nodiscard]] const char* state_of(int exit_code) const;

  const Job& job_;
  EventLoop& loop_;
  std::shared_ptr<Files> files_;  // from when a folder is named
  std::shared_future<void> written_;
  JobAttempt attempt_;
  double start_time_ = 0;
  bool has_rank_0_ = false;
  std::string folder_;  // as named in this attempt
  std::string report_;
  std::optional<int> exit_code_;  // of the attempt, once it has ended
  bool was_stopping_ = false;     // by then
  bool has_warned_ = false;
};

}  // namespace xlaunch
