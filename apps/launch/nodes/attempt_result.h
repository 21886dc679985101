#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "apps/launch/supervise/outcome.h"
#include "lib/base/error.h"

namespace xlaunch {

/// All that the coordinator learnt of one attempt.
struct AttemptFindings {
  std::vector<RankOutcome> ranks;  // of the nodes that were not lost
  std::size_t world_size = 0;
  std::vector<std::string> events;    // signals, lost nodes and a hang, as lines of the report
  std::optional<int> lost_node_code;  // the exit code, if a node was lost
  std::optional<int> stop_signal;     // the ranks were asked to stop
  bool must_end = false;              // by a node that the job cannot do without
  bool has_hung = false;
  bool was_asked_too_late = false;  // SIGUSR1 came after the attempt had failed
};

struct AttemptResult {
  enum class Next : std::uint8_t {
    kEnd,
    kRestart,     // if --max-restarts allows
    kRendezvous,  // the set of nodes has changed, which is no failure
  };
  std::string report;
  int exit_code = kExitFailure;
  Next next = Next::kEnd;
  bool was_asked_too_late = false;  // so the job ends as preempted, where it would have restarted
  std::string exit_message;         // printed by the nodes that exit now
};

AttemptResult evaluate_attempt(AttemptFindings record, bool is_elastic);

}  // namespace xlaunch
