#include "apps/launch/ssh/sessions.h"

#include <sys/wait.h>

#include <algorithm>
#include <list>

#include "apps/common/net/network.h"
#include "apps/common/process/program.h"
#include "apps/launch/nodes/connection.h"
#include "apps/launch/ssh/completion_marker.h"
#include "apps/launch/ssh/remote_node.h"
#include "lib/base/error.h"
#include "lib/base/process_tree.h"
#include "lib/base/signals.h"
#include "lib/base/text.h"

namespace xlaunch {
namespace {

constexpr int kExitOfSsh = 255;
// After a rendezvous the nodes exit together; they need a signal only if one never joined.
constexpr Seconds kExitTogetherTimeout{2};

/// One ssh process.
class Session {
 public:
  Session(const SshPlan::Node& node, const Environment& inherited, Console& console,
          std::pair<FileDescriptor, FileDescriptor> input = make_socket_pair())
      : host(node.host.name()),
        connection(std::move(input.first)),
        output(STDOUT_FILENO, {}, std::nullopt, console),
        errors(STDERR_FILENO, {}, std::nullopt, console),
        process({.executable = find_executable(node.command.front(), inherited),
                 .argv = node.command,
                 .environment = inherited,
                 .input = input.second.get(),
                 .output = output.take_write_end().get(),
                 .errors = errors.take_write_end().get(),
                 // A scheduler may signal every process, and the session must outlast the save.
                 .ignored_signals = {SIGTERM, SIGINT, SIGUSR1}}) {
    output.set_filter([this](std::string_view bytes) { return marker.filter(bytes); });
  }

  std::string host;
  Connection connection;
  CompletionMarker marker;
  WorkerOutput output;
  WorkerOutput errors;
  ChildProcess process;
  std::optional<int> exit_code;
};

class Sessions {
 public:
  Sessions(const SshPlan& plan, EventLoop& loop) : plan_(plan), loop_(loop) {}

  int run(const Environment& inherited, const std::string& secret) {
    RemoteRequest request{.folder = plan_.folder,
                          .variables = plan_.variables,
                          .node_timeout = plan_.settings.text("cluster.node_timeout")};
    request.variables[kSecretVariable] = secret;
    // ssh carries both streams in one queue, so unread output would hold a host's report back.
    loop_.console().set_urgent(true);
    for (const SshPlan::Node& node : plan_.nodes) {
      Session& session = sessions_.emplace_back(node, inherited, loop_.console());
      request.arguments = node.arguments;
      session.connection.trust({.peer_timeout = setting("cluster.node_timeout")});
      session.connection.send(request.as_message());
    }
    for (collect_exits(); count_running() > 0; collect_exits()) run_once_or_stop();
    // Node 0's exit code is the coordinator's.
    const int code = (failure_ ? *failure_ : sessions_.front()).exit_code.value_or(kExitFailure);
    // The hosts got SIGTERM for a closed pipe.
    const bool has_stopped_as_asked =
        code == kExitPreempted || code == exit_code_of_signal(SIGTERM);
    return has_stopped_as_asked && loop_.stop_signal() == SIGPIPE ? exit_code_of_signal(SIGPIPE)
                                                                  : code;
  }

 private:
  [[nodiscard]] Seconds setting(std::string_view key) const {
    return Seconds(plan_.settings.number(key));
  }

  [[nodiscard]] std::ptrdiff_t count_running() const {
    return std::ranges::count_if(sessions_, [](const Session& one) { return !one.exit_code; });
  }

  void run_once_or_stop() {
    try {
      run_once();
    } catch (const std::exception&) {
      loop_.stop_for_error(nullptr);
      if (!is_stopping_) stop(SIGTERM);
      for (Session& session : sessions_) {
        session.connection.advance(Poller());
        session.output.drain();
        session.errors.drain();
      }
    }
  }

  void run_once() {
    Poller poller;
    poller.wake_at(std::min(stop_at_, kill_at_));
    for (const Session& session : sessions_) {
      session.connection.prepare(poller);
      session.output.prepare(poller);
      session.errors.prepare(poller);
    }
    loop_.run_once(poller, nullptr);
    for (Session& session : sessions_) {
      session.connection.advance(poller);
      session.output.advance(poller);
      session.errors.advance(poller);
    }
    pass_signals();
    if (Clock::now() >= stop_at_) stop_the_rest();
    if (Clock::now() >= kill_at_) {
      kill_at_ = kNever;
      for (const Session& session : sessions_) {
        if (!session.exit_code) session.process.signal_group(SIGKILL);
      }
    }
  }

  void pass_signals() {
    for (const int signal : loop_.signals()) {
      if (std::ranges::count(kUserSignals, signal) > 0) send(signal);
    }
    if (std::exchange(was_suspended_, loop_.is_suspended()) != loop_.is_suspended())
      send(was_suspended_ ? SIGTSTP : SIGCONT);
    if (const auto signal = loop_.stop_signal(); signal && !is_stopping_) {
      stop(*signal == SIGPIPE ? SIGTERM : *signal);
    }
    if (loop_.is_force_stopping() && !std::exchange(has_sent_kill_, true)) send(SIGKILL);
  }

  void send(int signal) {
    for (Session& session : sessions_)
      session.connection.send(Message("signal").set("signal", signal));
  }

  void stop(int signal) {
    is_stopping_ = true;
    stop_at_ = kNever;
    kill_at_ = from_now(setting("recovery.grace_period") + setting("cluster.node_timeout"));
    send(signal);
  }

  void stop_the_rest() {
    if (failure_) {
      loop_.console().say(concat("the node on ", failure_->host, " ended with code ",
                                 failure_->exit_code.value_or(kExitFailure),
                                 "; stopping the others."));
    }
    stop(SIGTERM);
  }

  void collect_exits() {
    while (const auto child = reap_child()) {
      for (Session& session : sessions_) {
        if (session.process.pid() == child->pid && !session.exit_code)
          record_exit(session, child->wait_status);
      }
    }
  }

  void record_exit(Session& session, int status) {
    session.output.drain();
    session.errors.drain();
    int exit_code = exit_code_of_wait_status(status);
    if (exit_code == 0 && !session.marker.was_seen()) {
      loop_.console().say(concat("ssh to ", session.host, " ended with code 0, but no launcher ",
                                 "finished there; check that it runs a command and waits for it."));
      exit_code = kExitFailure;
    }
    session.exit_code = exit_code;
    if (exit_code == 0) {
      // An elastic job can be over before its slowest host has joined.
      const bool is_elastic = plan_.min_nodes < std::ssize(sessions_);
      if (is_elastic && !is_stopping_)
        stop_at_ = std::min(stop_at_, from_now(setting("cluster.node_timeout")));
      return;
    }
    if (WIFSIGNALED(status)) {
      loop_.console().say(
          concat("ssh to ", session.host, " was killed by ", signal_name(WTERMSIG(status)), '.'));
    } else if (exit_code == kExitOfSsh) {
      loop_.console().say(concat("ssh to ", session.host, " ended with code 255; unless that is ",
                                 "the program's, check that it logs in there with no question."));
    }
    const bool is_needed = &session == &sessions_.front() || count_running() < plan_.min_nodes;
    const bool is_over = sessions_.front().exit_code == 0;
    if (!is_needed || is_over || failure_ != nullptr) return;
    failure_ = &session;
    if (!is_stopping_) stop_at_ = from_now(kExitTogetherTimeout);
  }

  const SshPlan& plan_;
  EventLoop& loop_;
  std::list<Session> sessions_;
  const Session* failure_ = nullptr;  // the first that the job could not do without
  Instant stop_at_ = kNever;
  Instant kill_at_ = kNever;
  bool is_stopping_ = false;
  bool was_suspended_ = false;
  bool has_sent_kill_ = false;
};

}  // namespace

int run_sessions(const SshPlan& plan, const Environment& inherited, const std::string& secret,
                 EventLoop& loop) {
  return Sessions(plan, loop).run(inherited, secret);
}

}  // namespace xlaunch
