#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "apps/launch/supervise/outcome.h"
#include "lib/base/error.h"

namespace xlaunch {

/// All that the coordinator learnt of one attempt.
struct AttemptRecord {
  std::vector<RankOutcome> ranks;  // of the nodes that were not lost
  std::size_t world_size = 0;
  std::vector<std::string> events;  // signals, losses and a hang, as lines of the report
  std::optional<int> loss_code;     // a node was lost; the exit code for that
  std::optional<int> stop_signal;   // the ranks were asked to stop
  bool must_end = false;            // by a node that the job cannot do without
  bool has_hung = false;
  bool was_asked_too_late = false;  // to save, when it had already failed
};

struct Verdict {
  enum class Next : std::uint8_t {
    kEnd,
    kRestart,  // if --max-restarts allows
    kRegroup,  // the set of nodes has changed, which is no failure
  };
  std::string report;
  int exit_code = kExitFailure;
  Next next = Next::kEnd;
  bool was_asked_too_late = false;  // so it ends as preempted where it would have gone on
  std::string last_words;           // added for a node that ends here
};

Verdict judge_attempt(AttemptRecord record, bool is_elastic);

}  // namespace xlaunch
