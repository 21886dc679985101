#include "apps/launch/nodes/agent.h"

#include <algorithm>
#include <csignal>
#include <memory>

#include "apps/common/net/network.h"
#include "apps/common/process/process_tree.h"
#include "apps/common/process/program.h"
#include "apps/common/process/signals.h"
#include "apps/launch/nodes/connector.h"
#include "apps/launch/nodes/coordinator.h"
#include "apps/launch/nodes/rank_codec.h"
#include "apps/launch/supervise/supervisor.h"
#include "lib/base/error.h"
#include "lib/base/loopback.h"
#include "lib/base/text.h"

namespace xlaunch {
namespace {

constexpr Seconds kLongestFarewell{2};
constexpr Seconds kHostCheckInterval{1};
constexpr int kLargestPort = 65535;

bool names_this_machine(const std::string& name, const std::string& host) {
  if (to_lower(name) == to_lower(host)) return true;
  return std::ranges::any_of(resolve(name).addresses, is_own_address);
}

bool leads_off_loopback(const std::string& name) {
  const Resolved resolved = resolve(name);
  return !resolved.addresses.empty() && std::ranges::none_of(resolved.addresses, is_loopback);
}

class Node {
 public:
  Node(const Job& job, EventLoop& loop) : job_(job), loop_(loop), console_(loop.console()) {}

  int run() {
    attempt_.run_id = job_.plan.rendezvous.job_id;
    attempt_.log_folder = make_log_folder(job_.output, attempt_.run_id, console_);
    if (!meet()) {
      const int signal = loop_.stop_signal().value_or(SIGTERM);
      return signal == SIGUSR1 ? kExitPreempted : exit_code_of_signal(signal);
    }
    try {
      while (group_ || (!exit_code_ && !loop_.is_in_a_hurry())) turn_or_stop();
    } catch (const std::exception& error) {
      group_.reset();
      kill_descendants();
      quit(error);
      throw;
    }
    see_others_off();
    return exit_code_.value_or(exit_code_of_signal(SIGINT));
  }

 private:
  /// False if a signal came first.
  bool meet() {
    Dialer dialer(job_, console_);
    Instant next_check = Clock::now();
    while (!loop_.stop_signal()) {
      if (dialer.is_idle() && Clock::now() >= next_check) {
        if (try_to_coordinate(dialer)) return true;
        next_check = from_now(kHostCheckInterval);
      }
      Poller poller;
      dialer.prepare(poller);
      loop_.turn(poller, nullptr);
      loop_.heed_idle_preemption();
      if (auto admission = dialer.advance(poller)) {
        const Seconds timeout(job_.plan.settings.number("cluster.node_timeout"));
        link_ = std::make_unique<Link>(std::move(admission->link));
        link_->trust({timeout, timeout});
        coordinator_host_ = admission->coordinator_host;
        return true;
      }
    }
    return false;
  }

  bool try_to_coordinate(Dialer& dialer) {
    const Rendezvous& rendezvous = job_.plan.rendezvous;
    const bool is_guess = rendezvous.numbers_nodes && !rendezvous.is_host;
    const bool should =
        is_guess ? names_this_machine(rendezvous.address, job_.host)
                 : rendezvous.is_host.value_or(job_.plan.workers.front().place.node_rank == 0);
    if (!should) return false;
    auto [ours, theirs] = make_socket_pair();
    try {
      coordinator_ = std::make_unique<Coordinator>(job_, console_, std::move(theirs));
    } catch (const UsageError& error) {
      if (!is_guess) throw;
      dialer.note_own_obstacle(error.what());  // or another launcher on this machine came first
      return false;
    }
    link_ = std::make_unique<Link>(std::move(ours));
    link_->trust({});
    return true;
  }

  void turn_or_stop() {
    try {
      turn();
    } catch (const std::exception&) {
      if (!group_ || group_->is_over()) throw;  // there is nothing to save
      loop_.stop_for_error(group_.get());
      report_own_state();
      report_on(*group_);
    }
  }

  void turn() {
    Poller poller;
    link_->prepare(poller);
    if (coordinator_) coordinator_->prepare(poller);
    // Orders may have come with the welcome, and a signal with it too.
    if (std::exchange(is_first_turn_, false)) poller.wake_at(Clock::now());
    loop_.turn(poller, group_.get());
    if (!group_) loop_.heed_idle_preemption();
    report_own_state();
    if (group_ && group_->take_save_request()) {
      link_->send(Message("saving")
                      .flag("certain", group_->is_saving())
                      .flag("too_late", group_->was_asked_too_late()));
    }
    if (coordinator_) coordinator_->advance(poller);
    link_->advance(poller);
    try {
      while (const auto message = link_->receive()) obey(*message);
    } catch (const ProtocolError& error) {
      link_->reject(error);
    }
    if (const auto& loss = link_->loss(); loss && !exit_code_) {
      console_.say(concat("node 0 (", coordinator_host_, ") was lost: ", *loss,
                          ".\nIt coordinates the job, so this node stops."));
      // It may only be paused, or unable to reach us, and must then know why our ranks end.
      link_->send(Message("quit")
                      .set("text", "it had lost node 0: " + *loss + '.')
                      .set("code", kExitFailure));
      leave_with(kExitFailure);
    }
    report_own_state();  // an order may have changed it
    if (group_) report_on(*group_);
  }

  void report_own_state() {
    if (const auto signal = loop_.stop_signal(); signal && !std::exchange(is_leaving_, true)) {
      link_->send(
          Message("leaving").flag("error", loop_.error() != nullptr).set("signal", *signal));
    }
    if (std::exchange(was_suspended_, loop_.is_suspended()) != loop_.is_suspended())
      link_->send(Message(was_suspended_ ? "suspended" : "resumed"));
  }

  void obey(const Message& order) {
    if (order.is("note")) {
      console_.say(order.text("text"));
    } else if (order.is("say")) {
      say_for_all(order.text("text"));
    } else if (order.is("exit")) {
      say_for_all(order.text("text"));
      leave_with(order.number("code"));
    } else if (order.is("ping")) {
      link_->send(Message("pong"));
    } else if (order.is("suspend")) {
      if (!was_suspended_) say_for_all(order.text("node") + " is suspended, and the job with it.");
      loop_.set_suspended_elsewhere(true);
    } else if (order.is("resume")) {
      loop_.set_suspended_elsewhere(false);
    } else if (order.is("stop")) {
      if (group_) group_->stop(order.number("signal"));
      loop_.end_suspension(group_.get());
    } else if (!group_) {
      if (order.is("start")) start(order);
    } else if (order.is("saving")) {
      if (order.has("certain")) console_.set_urgent(true);
      console_.set_urgent_for(Seconds(job_.plan.settings.number("recovery.grace_period")));
    } else if (order.is("abort")) {
      group_->abort_for_other_node();
    } else if (order.is("abort_hang")) {
      group_->end_hang();
    } else if (order.is("survey")) {
      link_->send(Message("snapshot").set("ranks", encode_ranks(group_->snapshots())));
    }
  }

  void say_for_all(const std::string& text) {
    if (!text.empty() && (coordinator_ || !job_.output.reports_once)) console_.say(text);
  }

  void leave_with(int exit_code) {
    exit_code_ = exit_code;
    if (group_) group_->abort();
    loop_.end_suspension(group_.get());
  }

  void start(const Message& order) {
    Job job = job_;
    job.plan.assign({order.number("node_rank"), order.number("nodes", 1),
                     order.number("first_rank"), order.number("world_size", 1)});
    choose_addresses(order.text("address"), job);
    attempt_.number = order.number("attempt");
    attempt_.restart_count = order.number("restarts");
    attempt_.port = order.number("port", 1, kLargestPort);
    has_reported_failure_ = false;
    group_ = std::make_unique<WorkerGroup>(job, attempt_, console_);
  }

  /// On Debian a machine's own name means 127.0.1.1, and Gloo would offer that to the other nodes.
  void choose_addresses(const std::string& outward, Job& job) const {
    std::string own = local_address(link_->socket());
    const bool is_beside_coordinator = own.empty() || is_loopback(own);
    if (is_beside_coordinator) own = outward.empty() ? "127.0.0.1" : outward;
    const std::string& given = job_.plan.rendezvous.address;
    const bool replaces =
        is_beside_coordinator &&
        (outward.empty() ? resolve(given).addresses.empty() : !leads_off_loopback(given));
    const auto interface = interface_led_by(own);
    for (WorkerPlan& worker : job.plan.workers) {
      if (replaces) worker.place.master_addr = own;
      if (interface && !lookup(job.inherited, "GLOO_SOCKET_IFNAME")) {
        worker.variables.try_emplace("GLOO_SOCKET_IFNAME", *interface);
      }
    }
  }

  void report_on(WorkerGroup& group) {
    if (const auto stall = group.take_stall()) report_stall(*stall);
    if (group.has_aborted() && !std::exchange(has_reported_failure_, true)) {
      const std::vector<RankOutcome> ranks = group.outcomes();
      const RankOutcome* cause = first_cause(ranks);
      link_->send(Message("failed").flag("knows_cause", cause != nullptr && !cause->blames_peer()));
    }
    if (!group.is_over()) return;
    const std::vector<RankOutcome> ranks = group.outcomes();
    const int exit_code = job_exit_code(ranks, ranks.size(), std::nullopt);
    if (const auto slow = group.straggler();
        slow && !group.has_aborted() && (exit_code == 0 || exit_code == kExitPreempted)) {
      console_.say(describe_straggler(*slow, job_.host));
    }
    group_.reset();
    link_->send(Message("ended").set("ranks", encode_ranks(ranks)));
  }

  void report_stall(const WorkerGroup::Stall& stall) {
    const Settings& settings = job_.plan.settings;
    std::string leavers;
    for (const int rank : stall.leavers) leavers += pack({std::to_string(rank)});
    Message message("stalled");
    message.set("seconds", settings.text("recovery.hang_warning")).set("leavers", leavers);
    message.set("timeout", settings.text("recovery.hang_timeout"));
    link_->send(message.flag("fatal", stall.is_fatal));
  }

  void quit(const std::exception& error) {
    const int exit_code = exit_code_of(error);
    if (coordinator_) {
      coordinator_->end(concat("node 0 (", job_.host, ") gave up: ", error.what()), exit_code);
    } else {
      link_->send(Message("quit").set("text", error.what()).set("code", exit_code));
    }
    see_others_off();
  }

  // Closing first could reset a connection before its last message is read.
  void see_others_off() {
    link_.reset();
    if (!coordinator_) return;
    coordinator_->end(concat("node 0 (", job_.host, ") was interrupted."),
                      exit_code_of_signal(SIGINT));
    const Instant deadline = from_now(kLongestFarewell);
    while (coordinator_->has_peers() && Clock::now() < deadline) {
      Poller poller;
      poller.wake_at(deadline);
      coordinator_->prepare(poller);
      loop_.turn(poller, nullptr);
      coordinator_->advance(poller);
    }
  }

  const Job& job_;
  EventLoop& loop_;
  Console& console_;
  std::unique_ptr<Coordinator> coordinator_;  // on node 0
  std::unique_ptr<Link> link_;
  std::string coordinator_host_;
  Attempt attempt_;
  std::unique_ptr<WorkerGroup> group_;
  std::optional<int> exit_code_;
  bool is_first_turn_ = true;
  bool is_leaving_ = false;
  bool was_suspended_ = false;
  bool has_reported_failure_ = false;
};

}  // namespace

int run_as_node(const Job& job, EventLoop& loop) { return Node(job, loop).run(); }

}  // namespace xlaunch
