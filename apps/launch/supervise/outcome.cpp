#include "apps/launch/supervise/outcome.h"

#include <algorithm>
#include <array>
#include <csignal>
#include <utility>

#include "lib/base/error.h"
#include "lib/base/signals.h"

namespace xlaunch {
namespace {

// How Gloo, NCCL and c10d's store say that a peer has gone, in a program without our runtime.
constexpr std::array<std::string_view, 5> kLostPeerPhrases = {
    "Connection closed by peer", "Connection reset by peer", "remote process exited",
    "ncclRemoteError", "DistNetworkError"};

bool tells_of_lost_peer(std::string_view text) {
  return std::ranges::any_of(kLostPeerPhrases, [&](std::string_view phrase) {
    return text.find(phrase) != std::string_view::npos;
  });
}

// A rank that throws can take longer to exit than the ranks that it brings down.
std::int64_t failure_time(const RankOutcome& rank) {
  return rank.status.failure ? rank.status.failure->unix_time_ns : rank.end_unix_time_ns;
}

template <typename Predicate>
const RankOutcome* earliest(const std::vector<RankOutcome>& ranks, Predicate matches) {
  const auto order = [](const RankOutcome& rank) {
    return std::pair(rank.blames_peer(), failure_time(rank));
  };
  const RankOutcome* first = nullptr;
  for (const RankOutcome& rank : ranks) {
    if (matches(rank) && (first == nullptr || order(rank) < order(*first))) first = &rank;
  }
  return first;
}

int code_of_unfinished(const std::vector<RankOutcome>& ranks, std::optional<int> stop_signal) {
  if (const RankOutcome* cause = first_cause(ranks)) {
    const bool signal_was_ours = cause->was_stopped && cause->signal != 0;
    return signal_was_ours ? kExitFailure : cause->exit_code;
  }
  if (stop_signal == SIGPIPE) return exit_code_of_signal(SIGPIPE);  // the ranks got SIGTERM for it
  const RankOutcome* bad = first_bad_end(ranks);
  if (std::ranges::any_of(ranks, &RankOutcome::has_saved)) {
    if (bad != nullptr) return bad->exit_code;
    const bool have_all_ended = std::ranges::all_of(ranks, &RankOutcome::has_ended);
    return have_all_ended ? kExitPreempted : exit_code_of_signal(SIGKILL);
  }
  if (!stop_signal) return kExitFailure;
  // Even if every rank exited with 0 when asked, the job did not finish.
  const bool has_own_code = bad != nullptr && !bad->blames_peer() &&
                            bad->exit_code != exit_code_of_signal(signal_for_ranks(*stop_signal));
  return has_own_code ? bad->exit_code : exit_code_of_signal(*stop_signal);
}

}  // namespace

bool RankOutcome::has_finished() const { return has_ended && exit_code == 0 && !was_stopped; }

bool RankOutcome::has_saved() const { return has_ended && exit_code == kExitPreempted; }

bool RankOutcome::has_failed() const {
  if (!has_ended || exit_code == 0 || has_saved()) return false;
  return !was_stopped || has_own_error(status);
}

bool RankOutcome::is_frozen() const {
  return state == ProcessState::kStopped || state == ProcessState::kInDiskWait;
}

bool RankOutcome::blames_peer() const {
  if (status.failure) return status.failure->caused_by_peer;
  return tells_of_lost_peer(exception) || std::ranges::any_of(last_lines, tells_of_lost_peer);
}

const RankOutcome* first_cause(const std::vector<RankOutcome>& ranks) {
  return earliest(ranks, [](const RankOutcome& rank) { return rank.has_failed(); });
}

const RankOutcome* first_bad_end(const std::vector<RankOutcome>& ranks) {
  return earliest(ranks,
                  [](const RankOutcome& rank) { return rank.exit_code != 0 && !rank.has_saved(); });
}

bool is_preempted(const std::vector<RankOutcome>& ranks) {
  return std::ranges::any_of(
      ranks, [](const RankOutcome& rank) { return rank.has_saved() && !rank.was_stopped; });
}

bool was_asked_to_save(const std::vector<RankOutcome>& ranks) {
  return is_preempted(ranks) || std::ranges::count(ranks, SIGUSR1, &RankOutcome::signal) > 0;
}

int job_exit_code(const std::vector<RankOutcome>& ranks, std::size_t world_size,
                  std::optional<int> stop_signal) {
  const auto finished = std::ranges::count_if(ranks, &RankOutcome::has_finished);
  if (std::cmp_equal(finished, world_size) && !stop_signal) return 0;
  return code_of_unfinished(ranks, stop_signal);
}

}  // namespace xlaunch
