#include "apps/launch/nodes/agent.h"

#include <csignal>
#include <memory>

#include "apps/common/process/program.h"
#include "apps/launch/nodes/join.h"
#include "apps/launch/nodes/node_attempt.h"
#include "apps/launch/supervise/launch_record.h"
#include "apps/launch/supervise/supervisor.h"
#include "lib/base/error.h"
#include "lib/base/process_tree.h"
#include "lib/base/signals.h"
#include "lib/base/text.h"

namespace xlaunch {
namespace {

constexpr Seconds kCloseTimeout{2};

class Agent {
 public:
  Agent(const Job& job, EventLoop& loop, LaunchRecord& record)
      : job_(job), loop_(loop), console_(loop.console()), record_(record) {
    if (job.plan.rendezvous.uses_etcd) election_ = std::make_unique<Election>(job, console_);
  }

  int run() {
    attempt_.run_id = job_.plan.rendezvous.job_id;
    attempt_.log_folder = make_log_folder(job_.output, attempt_.run_id, console_);
    do {
      join();
      try {
        while (ranks_ || (connection_ && !is_done())) run_once_or_stop();
      } catch (const std::exception& error) {
        ranks_.reset();
        kill_descendants();
        quit(error);
        throw;
      }
    } while (!is_done());
    close_connections();
    return exit_code_.value_or(exit_code_of_signal(SIGINT));
  }

 private:
  [[nodiscard]] bool is_done() const { return exit_code_ || loop_.is_force_stopping(); }
  WorkerGroup* group() { return ranks_ ? &ranks_->group() : nullptr; }

  void send(const Message& message) {
    if (connection_) connection_->send(message);
  }

  void join() {
    Membership membership = join_job(job_, loop_, election_.get());
    exit_code_ = membership.exit_code;
    coordinator_ = std::move(membership.coordinator);
    connection_ = std::move(membership.connection);
    coordinator_host_ = membership.coordinator_host;
    has_just_joined_ = true;
    is_leaving_ = was_suspended_ = false;
  }

  void run_once_or_stop() {
    try {
      run_once();
    } catch (const std::exception&) {
      if (!ranks_ || group()->is_over()) throw;  // there is nothing to save
      loop_.stop_for_error(group());
      report();
    }
  }

  void run_once() {
    Poller poller;
    if (connection_) connection_->prepare(poller);
    if (coordinator_) coordinator_->prepare(poller);
    if (election_) election_->prepare(poller);
    // A message or a signal may have arrived during the handshake.
    if (std::exchange(has_just_joined_, false)) poller.wake_at(Clock::now());
    loop_.run_once(poller, group());
    if (!ranks_ || !connection_) loop_.stop_on_idle_preemption();
    report_own_state();
    if (ranks_) ranks_->report_save_request();
    if (election_) election_->advance();
    if (coordinator_ && election_ && election_->deposition()) step_down(*election_->deposition());
    if (coordinator_) coordinator_->advance(poller);
    if (connection_) receive(poller);
    report();  // a message may have changed our state
  }

  void receive(const Poller& poller) {
    connection_->advance(poller);
    try {
      while (const auto message = connection_ ? connection_->receive() : std::nullopt)
        handle(*message);
    } catch (const ProtocolError& error) {
      connection_->reject(error);
    }
    if (!connection_ || exit_code_) return;
    std::optional<std::string> why = connection_->close_reason();
    if (!why && election_) why = election_->deposition();
    if (why) on_coordinator_lost(*why);
  }

  void on_coordinator_lost(const std::string& why) {
    say_and_record(concat("node 0 (", coordinator_host_, ") was lost: ", why,
                          election_ ? ".\nThis node stops its ranks, and asks etcd who follows."
                                    : ".\nIt coordinates the job, so this node stops."));
    // Node 0 may only be stopped or unable to reach us, and must then learn why our ranks end.
    send(Message("quit").set("text", "it had lost node 0: " + why + '.').set("code", kExitFailure));
    if (election_) {
      stand_for_election();
    } else {
      exit_with(kExitFailure);
    }
  }

  void stand_for_election() {
    connection_.reset();
    election_->stand();
    if (ranks_) group()->abort();
    loop_.set_suspended_elsewhere(false);
  }

  void step_down(const std::string& why) {
    coordinator_.reset();
    connection_.reset();
    if (exit_code_) return;
    say_and_record(concat("this node is node 0 no longer: ", why,
                          ".\nIt stops its ranks and leaves; start its launcher again to rejoin."));
    exit_with(kExitFailure);
  }

  void report() {
    report_own_state();
    if (ranks_) record_.follow(*group());
    if (ranks_ && ranks_->report()) ranks_.reset();
  }

  void report_own_state() {
    if (const auto signal = loop_.stop_signal(); signal && !std::exchange(is_leaving_, true))
      send(Message("leaving").flag("error", loop_.error() != nullptr).set("signal", *signal));
    if (std::exchange(was_suspended_, loop_.is_suspended()) != loop_.is_suspended())
      send(Message(was_suspended_ ? "suspended" : "resumed"));
  }

  void handle(const Message& message) {
    if (message.is("note")) {
      console_.say(message.text("text"));
    } else if (message.is("say")) {
      say_for_all(message.text("text"));
      if (message.has("code")) {  // it is the report of an attempt
        record_.report(message.text("text"));
        record_.end_attempt(message.number("code"));
      }
    } else if (message.is("exit")) {
      say_for_all(message.text("text"));
      if (message.number("code") != kExitPreempted) record_.report(message.text("text"));
      exit_with(message.number("code"));
    } else if (message.is("elect") && election_) {
      console_.say(concat("node 0 (", coordinator_host_, ") leaves; another is elected."));
      stand_for_election();
    } else if (message.is("ping")) {
      send(Message("pong"));
    } else if (message.is("suspend")) {
      if (!was_suspended_)
        say_for_all(message.text("node") + " is suspended, and the job with it.");
      loop_.set_suspended_elsewhere(true);
    } else if (message.is("resume")) {
      loop_.set_suspended_elsewhere(false);
    } else if (message.is("stop")) {
      if (ranks_) group()->stop(message.number("signal"));
      loop_.end_suspension(group());
    } else if (ranks_) {
      ranks_->handle(message);
    } else if (message.is("start")) {
      start(message);
    }
  }

  void start(const Message& order) {
    attempt_.identity = {order.text("job"), order.wide_number("generation")};
    record_.end_attempt(kExitFailure);  // if its coordinator was lost
    record_.begin_attempt(attempt_.identity, order.number("first_rank") == 0);
    if (election_) election_->note_start(attempt_.identity);
    ranks_ = std::make_unique<NodeAttempt>(job_, attempt_, order, connection_->socket(), console_,
                                           [this](const Message& message) { send(message); });
  }

  void say_and_record(const std::string& text) {
    console_.say(text);
    record_.report(text);
  }

  void say_for_all(const std::string& text) {
    if (!text.empty() && (coordinator_ || !job_.output.reports_once)) console_.say(text);
  }

  void exit_with(int exit_code) {
    exit_code_ = exit_code;
    if (ranks_) group()->abort();
    loop_.end_suspension(group());
  }

  void quit(const std::exception& error) {
    const int exit_code = exit_code_of(error);
    if (coordinator_) {
      coordinator_->abandon(concat("node 0 (", job_.host, ") gave up: ", error.what()), exit_code);
    } else {
      send(Message("quit").set("text", error.what()).set("code", exit_code));
    }
    close_connections();
  }

  // Closing first could reset a connection before its last message is read.
  void close_connections() {
    connection_.reset();
    if (!coordinator_) return;
    coordinator_->abandon(concat("node 0 (", job_.host, ") was interrupted."),
                          exit_code_of_signal(SIGINT));
    const Instant deadline =
        from_now(Seconds(job_.plan.rendezvous.close_timeout.value_or(kCloseTimeout.count())));
    while (!coordinator_->is_closed() && Clock::now() < deadline) {
      Poller poller;
      poller.wake_at(deadline);
      coordinator_->prepare(poller);
      if (election_) election_->prepare(poller);
      loop_.run_once(poller, nullptr);
      if (election_) election_->advance();
      if (election_ && election_->deposition()) return;
      coordinator_->advance(poller);
    }
  }

  const Job& job_;
  EventLoop& loop_;
  Console& console_;
  LaunchRecord& record_;
  std::unique_ptr<Election> election_;        // with etcd
  std::unique_ptr<Coordinator> coordinator_;  // on node 0
  std::unique_ptr<Connection> connection_;    // none between two coordinators
  std::string coordinator_host_;
  Attempt attempt_;
  std::unique_ptr<NodeAttempt> ranks_;
  std::optional<int> exit_code_;
  bool has_just_joined_ = false;
  bool is_leaving_ = false;
  bool was_suspended_ = false;
};

}  // namespace

int run_multi_node(const Job& job, EventLoop& loop) {
  LaunchRecord record(job, loop);
  return record.run_job([&] { return Agent(job, loop, record).run(); });
}

}  // namespace xlaunch
