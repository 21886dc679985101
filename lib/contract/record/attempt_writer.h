#pragma once

#include <future>

#include "lib/base/file_descriptor.h"
#include "lib/base/job_attempt.h"
#include "lib/contract/record/attempt_files.h"
#include "lib/contract/record/redaction.h"
#include "lib/contract/settings.h"

namespace xlaunch {

/// What rank 0 and a launcher both record of themselves, but for the time.
json::Value describe_writer(const Settings& settings, bool is_rank, const Redactor& redactor);
void describe_attempt(const JobAttempt& attempt, json::Value& content);

/// For the member "end". `state` is "finished", "failed" or "stopped".
json::Value attempt_end(const char* state, int exit_code, const std::string& failure);

/// Writes one file of an attempt, and gives it a heartbeat for as long as this exists.
/// Throws std::system_error.
class AttemptWriter {
 public:
  explicit AttemptWriter(std::filesystem::path file);

  void write(const json::Value& content) const;

 private:
  std::filesystem::path file_;
  FileDescriptor folder_;             // held open, so that no later folder has its inode
  std::promise<void> heartbeat_end_;  // by being dropped
};

}  // namespace xlaunch
