#include "apps/launch/nodes/node_attempt.h"

#include <algorithm>

#include "apps/common/net/network.h"
#include "apps/launch/nodes/rank_codec.h"
#include "lib/base/error.h"
#include "lib/base/host.h"

namespace xlaunch {
namespace {

constexpr int kLargestPort = 65535;

bool resolves_beyond_loopback(const std::string& name) {
  const Resolved resolved = resolve(name);
  return !resolved.addresses.empty() && std::ranges::none_of(resolved.addresses, is_loopback);
}

/// On Debian a machine's own name resolves to 127.0.1.1, which Gloo would give to other nodes.
void choose_addresses(const Message& start, int socket, Job& job) {
  const std::string& external = start.text("address");
  std::string own = local_address(socket);
  const bool is_on_coordinator_host = own.empty() || is_loopback(own);
  if (is_on_coordinator_host) own = external.empty() ? "127.0.0.1" : external;
  const std::string& given =
      start.has("master") ? start.text("master") : job.plan.rendezvous.address;
  const bool replaces =
      is_on_coordinator_host &&
      (external.empty() ? resolve(given).addresses.empty() : !resolves_beyond_loopback(given));
  const auto interface = interface_with_primary_address(own);
  for (WorkerPlan& worker : job.plan.workers) {
    worker.place.master_addr = replaces ? own : given;
    if (interface && !lookup(job.inherited, "GLOO_SOCKET_IFNAME")) {
      worker.variables.try_emplace("GLOO_SOCKET_IFNAME", *interface);
    }
  }
}

WorkerGroup start_ranks(Job job, Attempt attempt, const Message& start, int socket,
                        Console& console) {
  job.plan.assign({start.number("node_rank"), start.number("nodes", 1), start.number("first_rank"),
                   start.number("world_size", 1)});
  choose_addresses(start, socket, job);
  attempt.number = start.number("attempt");
  attempt.restart_count = start.number("restarts");
  attempt.port = start.number("port", 1, kLargestPort);
  return {job, attempt, console};
}

}  // namespace

NodeAttempt::NodeAttempt(const Job& job, Attempt attempt, const Message& start, int socket,
                         Console& console, Send send)
    : job_(job),
      console_(console),
      send_(std::move(send)),
      group_(start_ranks(job, std::move(attempt), start, socket, console)) {}

void NodeAttempt::handle(const Message& message) {
  if (message.is("saving")) {
    if (message.has("certain")) console_.set_urgent(true);
    console_.set_urgent_for(Seconds(job_.plan.settings.number("recovery.grace_period")));
  } else if (message.is("compiling")) {
    group_.set_job_compiling(message.has("now"));
  } else if (message.is("abort")) {
    group_.abort_for_other_node();
  } else if (message.is("abort_hang")) {
    group_.end_hang();
  } else if (message.is("survey")) {
    send_(Message("snapshot").set("ranks", encode_ranks(group_.snapshots())));
  } else if (message.is("sample")) {
    group_.stacks().begin_sample(message.has("last"));
  }
}

void NodeAttempt::report_save_request() {
  if (!group_.take_save_request()) return;
  send_(Message("saving")
            .flag("certain", group_.is_saving())
            .flag("too_late", group_.was_asked_too_late()));
}

bool NodeAttempt::report() {
  if (std::exchange(was_compiling_, group_.is_compiling()) != group_.is_compiling())
    send_(Message("compiling").flag("now", was_compiling_));
  if (const auto stall = group_.take_stall()) report_stall(*stall);
  if (const auto sample = group_.stacks().take_sample()) {
    send_(Message("sampled")
              .set("ranks", encode_ranks(*sample))
              .flag("last", group_.stacks().has_begun_last_sample()));
  }
  if (group_.has_aborted() && !std::exchange(has_reported_failure_, true)) {
    const std::vector<RankOutcome> ranks = group_.outcomes();
    const RankOutcome* cause = first_cause(ranks);
    send_(Message("failed").flag("knows_cause", cause != nullptr && !cause->blames_peer()));
  }
  if (!group_.is_over()) return false;
  const std::vector<RankOutcome> ranks = group_.outcomes();
  const int exit_code = job_exit_code(ranks, ranks.size(), std::nullopt);
  if (const auto slow = group_.straggler();
      slow && !group_.has_aborted() && (exit_code == 0 || exit_code == kExitPreempted)) {
    console_.say(describe_straggler(*slow, job_.host));
  }
  send_(Message("ended").set("ranks", encode_ranks(ranks)));
  return true;
}

void NodeAttempt::report_stall(const Stall& stall) {
  const Settings& settings = job_.plan.settings;
  std::string early_exits;
  for (const int rank : stall.early_exits) early_exits += pack({std::to_string(rank)});
  Message message("stalled");
  message.set("seconds", settings.text("recovery.hang_warning")).set("leavers", early_exits);
  message.set("timeout", settings.text("recovery.hang_timeout"));
  send_(message.flag("fatal", stall.is_fatal));
}

}  // namespace xlaunch
