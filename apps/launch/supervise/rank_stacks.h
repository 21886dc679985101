#pragma once

#include <set>
#include <string>
#include <vector>

#include "lib/base/file_descriptor.h"
#include "lib/base/stack/raw_stack.h"
#include "lib/contract/status_page.h"

namespace xlaunch {

/// The file to which one rank adds its raw stacks: as it fails, and when asked for a sample.
class RankStacks {
 public:
  struct Request {
    bool is_for_all_threads = false;
    /// A signal ends sleep() or poll() early, which only a rank that is about to be stopped may
    /// suffer.
    bool may_interrupt = false;
  };

  explicit RankStacks(StatusPage& page) { page.offer_stack_file(file_.get()); }

  /// Empty if it left none.
  [[nodiscard]] std::string of_failure(const RankStatus& status) const;

  /// Does nothing to a program that does not answer such requests. `session` is the rank's.
  void request_sample(const RankStatus& status, pid_t session, Request request);
  [[nodiscard]] bool is_answered() const;
  [[nodiscard]] std::string sample() const;
  /// Why the sample lacks the main thread, as a line; else empty.
  [[nodiscard]] std::string explain_gap() const;

 private:
  [[nodiscard]] std::vector<RawStack> read_from(off_t start) const;
  [[nodiscard]] std::vector<RawStack> answers() const;

  FileDescriptor file_ = memory_file("");
  off_t sample_start_ = 0;
  std::set<pid_t> asked_;
  std::string obstacle_;
};

/// All of a file in memory from `start`, up to a few megabytes.
std::string read_memory_file(const FileDescriptor& file, off_t start = 0);

}  // namespace xlaunch
