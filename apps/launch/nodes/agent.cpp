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
#include "lib/base/host.h"
#include "lib/base/text.h"

namespace xlaunch {
namespace {

constexpr Seconds kCloseTimeout{2};
constexpr Seconds kHostCheckInterval{1};
constexpr int kLargestPort = 65535;

bool names_this_machine(const std::string& name, const std::string& host) {
  if (to_lower(name) == to_lower(host)) return true;
  return std::ranges::any_of(resolve(name).addresses, is_own_address);
}

bool resolves_beyond_loopback(const std::string& name) {
  const Resolved resolved = resolve(name);
  return !resolved.addresses.empty() && std::ranges::none_of(resolved.addresses, is_loopback);
}

class Agent {
 public:
  Agent(const Job& job, EventLoop& loop) : job_(job), loop_(loop), console_(loop.console()) {}

  int run() {
    attempt_.run_id = job_.plan.rendezvous.job_id;
    attempt_.log_folder = make_log_folder(job_.output, attempt_.run_id, console_);
    if (!join_rendezvous()) {
      const int signal = loop_.stop_signal().value_or(SIGTERM);
      return signal == SIGUSR1 ? kExitPreempted : exit_code_of_signal(signal);
    }
    try {
      while (group_ || (!exit_code_ && !loop_.is_force_stopping())) run_once_or_stop();
    } catch (const std::exception& error) {
      group_.reset();
      kill_descendants();
      quit(error);
      throw;
    }
    close_connections();
    return exit_code_.value_or(exit_code_of_signal(SIGINT));
  }

 private:
  /// False if a signal came first.
  bool join_rendezvous() {
    Connector connector(job_, console_);
    Instant next_check = Clock::now();
    while (!loop_.stop_signal()) {
      if (connector.is_idle() && Clock::now() >= next_check) {
        if (try_to_coordinate(connector)) return true;
        next_check = from_now(kHostCheckInterval);
      }
      Poller poller;
      connector.prepare(poller);
      loop_.run_once(poller, nullptr);
      loop_.stop_on_idle_preemption();
      if (auto admission = connector.advance(poller)) {
        const Seconds timeout(job_.plan.settings.number("cluster.node_timeout"));
        connection_ = std::make_unique<Connection>(std::move(admission->connection));
        connection_->trust({timeout, timeout});
        coordinator_host_ = admission->coordinator_host;
        return true;
      }
    }
    return false;
  }

  bool try_to_coordinate(Connector& connector) {
    const Rendezvous& rendezvous = job_.plan.rendezvous;
    const bool is_guess = rendezvous.is_dynamic && !rendezvous.is_host;
    const bool should =
        is_guess ? names_this_machine(rendezvous.address, job_.host)
                 : rendezvous.is_host.value_or(job_.plan.workers.front().place.node_rank == 0);
    if (!should) return false;
    auto [ours, theirs] = make_socket_pair();
    try {
      coordinator_ = std::make_unique<Coordinator>(job_, console_, std::move(theirs));
    } catch (const UsageError& error) {
      if (!is_guess) throw;
      connector.note_listen_error(error.what());  // or another launcher on this machine came first
      return false;
    }
    connection_ = std::make_unique<Connection>(std::move(ours));
    connection_->trust({});
    return true;
  }

  void run_once_or_stop() {
    try {
      run_once();
    } catch (const std::exception&) {
      if (!group_ || group_->is_over()) throw;  // there is nothing to save
      loop_.stop_for_error(group_.get());
      report_own_state();
      report_on(*group_);
    }
  }

  void run_once() {
    Poller poller;
    connection_->prepare(poller);
    if (coordinator_) coordinator_->prepare(poller);
    // A message or a signal may have arrived during the handshake.
    if (std::exchange(is_first_iteration_, false)) poller.wake_at(Clock::now());
    loop_.run_once(poller, group_.get());
    if (!group_) loop_.stop_on_idle_preemption();
    report_own_state();
    if (group_ && group_->take_save_request()) {
      connection_->send(Message("saving")
                            .flag("certain", group_->is_saving())
                            .flag("too_late", group_->was_asked_too_late()));
    }
    if (coordinator_) coordinator_->advance(poller);
    connection_->advance(poller);
    try {
      while (const auto message = connection_->receive()) handle(*message);
    } catch (const ProtocolError& error) {
      connection_->reject(error);
    }
    if (const auto& close_reason = connection_->close_reason(); close_reason && !exit_code_) {
      console_.say(concat("node 0 (", coordinator_host_, ") was lost: ", *close_reason,
                          ".\nIt coordinates the job, so this node stops."));
      // Node 0 may only be stopped or unable to reach us, and must then learn why our ranks end.
      connection_->send(Message("quit")
                            .set("text", "it had lost node 0: " + *close_reason + '.')
                            .set("code", kExitFailure));
      exit_with(kExitFailure);
    }
    report_own_state();  // a message may have changed it
    if (group_) report_on(*group_);
  }

  void report_own_state() {
    if (const auto signal = loop_.stop_signal(); signal && !std::exchange(is_leaving_, true)) {
      connection_->send(
          Message("leaving").flag("error", loop_.error() != nullptr).set("signal", *signal));
    }
    if (std::exchange(was_suspended_, loop_.is_suspended()) != loop_.is_suspended())
      connection_->send(Message(was_suspended_ ? "suspended" : "resumed"));
  }

  void handle(const Message& message) {
    if (message.is("note")) {
      console_.say(message.text("text"));
    } else if (message.is("say")) {
      say_for_all(message.text("text"));
    } else if (message.is("exit")) {
      say_for_all(message.text("text"));
      exit_with(message.number("code"));
    } else if (message.is("ping")) {
      connection_->send(Message("pong"));
    } else if (message.is("suspend")) {
      if (!was_suspended_)
        say_for_all(message.text("node") + " is suspended, and the job with it.");
      loop_.set_suspended_elsewhere(true);
    } else if (message.is("resume")) {
      loop_.set_suspended_elsewhere(false);
    } else if (message.is("stop")) {
      if (group_) group_->stop(message.number("signal"));
      loop_.end_suspension(group_.get());
    } else if (!group_) {
      if (message.is("start")) start(message);
    } else if (message.is("saving")) {
      if (message.has("certain")) console_.set_urgent(true);
      console_.set_urgent_for(Seconds(job_.plan.settings.number("recovery.grace_period")));
    } else if (message.is("compiling")) {
      group_->set_job_compiling(message.has("now"));
    } else if (message.is("abort")) {
      group_->abort_for_other_node();
    } else if (message.is("abort_hang")) {
      group_->end_hang();
    } else if (message.is("survey")) {
      connection_->send(Message("snapshot").set("ranks", encode_ranks(group_->snapshots())));
    }
  }

  void say_for_all(const std::string& text) {
    if (!text.empty() && (coordinator_ || !job_.output.reports_once)) console_.say(text);
  }

  void exit_with(int exit_code) {
    exit_code_ = exit_code;
    if (group_) group_->abort();
    loop_.end_suspension(group_.get());
  }

  void start(const Message& message) {
    Job job = job_;
    job.plan.assign({message.number("node_rank"), message.number("nodes", 1),
                     message.number("first_rank"), message.number("world_size", 1)});
    choose_addresses(message.text("address"), job);
    attempt_.number = message.number("attempt");
    attempt_.restart_count = message.number("restarts");
    attempt_.port = message.number("port", 1, kLargestPort);
    has_reported_failure_ = was_compiling_ = false;
    group_ = std::make_unique<WorkerGroup>(job, attempt_, console_);
  }

  /// On Debian a machine's own name resolves to 127.0.1.1, which Gloo would give to other nodes.
  void choose_addresses(const std::string& external, Job& job) const {
    std::string own = local_address(connection_->socket());
    const bool is_on_coordinator_host = own.empty() || is_loopback(own);
    if (is_on_coordinator_host) own = external.empty() ? "127.0.0.1" : external;
    const std::string& given = job_.plan.rendezvous.address;
    const bool replaces =
        is_on_coordinator_host &&
        (external.empty() ? resolve(given).addresses.empty() : !resolves_beyond_loopback(given));
    const auto interface = interface_with_primary_address(own);
    for (WorkerPlan& worker : job.plan.workers) {
      if (replaces) worker.place.master_addr = own;
      if (interface && !lookup(job.inherited, "GLOO_SOCKET_IFNAME")) {
        worker.variables.try_emplace("GLOO_SOCKET_IFNAME", *interface);
      }
    }
  }

  void report_on(WorkerGroup& group) {
    if (std::exchange(was_compiling_, group.is_compiling()) != group.is_compiling())
      connection_->send(Message("compiling").flag("now", was_compiling_));
    if (const auto stall = group.take_stall()) report_stall(*stall);
    if (group.has_aborted() && !std::exchange(has_reported_failure_, true)) {
      const std::vector<RankOutcome> ranks = group.outcomes();
      const RankOutcome* cause = first_cause(ranks);
      connection_->send(
          Message("failed").flag("knows_cause", cause != nullptr && !cause->blames_peer()));
    }
    if (!group.is_over()) return;
    const std::vector<RankOutcome> ranks = group.outcomes();
    const int exit_code = job_exit_code(ranks, ranks.size(), std::nullopt);
    if (const auto slow = group.straggler();
        slow && !group.has_aborted() && (exit_code == 0 || exit_code == kExitPreempted)) {
      console_.say(describe_straggler(*slow, job_.host));
    }
    group_.reset();
    connection_->send(Message("ended").set("ranks", encode_ranks(ranks)));
  }

  void report_stall(const WorkerGroup::Stall& stall) {
    const Settings& settings = job_.plan.settings;
    std::string early_exits;
    for (const int rank : stall.early_exits) early_exits += pack({std::to_string(rank)});
    Message message("stalled");
    message.set("seconds", settings.text("recovery.hang_warning")).set("leavers", early_exits);
    message.set("timeout", settings.text("recovery.hang_timeout"));
    connection_->send(message.flag("fatal", stall.is_fatal));
  }

  void quit(const std::exception& error) {
    const int exit_code = exit_code_of(error);
    if (coordinator_) {
      coordinator_->end(concat("node 0 (", job_.host, ") gave up: ", error.what()), exit_code);
    } else {
      connection_->send(Message("quit").set("text", error.what()).set("code", exit_code));
    }
    close_connections();
  }

  // Closing first could reset a connection before its last message is read.
  void close_connections() {
    connection_.reset();
    if (!coordinator_) return;
    coordinator_->end(concat("node 0 (", job_.host, ") was interrupted."),
                      exit_code_of_signal(SIGINT));
    const Instant deadline = from_now(kCloseTimeout);
    while (coordinator_->has_peers() && Clock::now() < deadline) {
      Poller poller;
      poller.wake_at(deadline);
      coordinator_->prepare(poller);
      loop_.run_once(poller, nullptr);
      coordinator_->advance(poller);
    }
  }

  const Job& job_;
  EventLoop& loop_;
  Console& console_;
  std::unique_ptr<Coordinator> coordinator_;  // on node 0
  std::unique_ptr<Connection> connection_;
  std::string coordinator_host_;
  Attempt attempt_;
  std::unique_ptr<WorkerGroup> group_;
  std::optional<int> exit_code_;
  bool is_first_iteration_ = true;
  bool is_leaving_ = false;
  bool was_suspended_ = false;
  bool was_compiling_ = false;
  bool has_reported_failure_ = false;
};

}  // namespace

int run_multi_node(const Job& job, EventLoop& loop) { return Agent(job, loop).run(); }

}  // namespace xlaunch
