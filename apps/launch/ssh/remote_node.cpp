#include "apps/launch/ssh/remote_node.h"

#include <sys/signalfd.h>
#include <sys/wait.h>

#include "apps/common/config/config_file.h"
#include "apps/common/console/console_writer.h"
#include "apps/common/plan/ssh_plan.h"
#include "apps/common/process/child_process.h"
#include "apps/common/process/program.h"
#include "apps/launch/nodes/connection.h"
#include "apps/launch/nodes/handshake.h"
#include "apps/launch/ssh/completion_marker.h"
#include "lib/base/error.h"
#include "lib/base/process_tree.h"
#include "lib/base/signals.h"
#include "lib/base/text.h"

namespace xlaunch {
namespace {

constexpr Seconds kRequestTimeout{60};

Message await_request(Connection& connection) {
  connection.trust({.idle_timeout = kRequestTimeout});
  while (true) {
    if (auto request = connection.receive()) return *request;
    if (const auto& close_reason = connection.close_reason()) {
      throw UsageError(concat(kRemoteNodeFlag,
                              " is for `xlaunch run --hosts` to use, and no order ",
                              "came from that: ", *close_reason));
    }
    Poller poller;
    connection.prepare(poller);
    poller.wait();
    connection.advance(poller);
  }
}

ChildProcess start_node(const Message& request) {
  if (request.number("protocol") != kProtocolVersion) {
    throw UsageError("this host has another version of xlaunch; install the same on every host");
  }
  const std::string& folder = request.text("folder");
  if (chdir(folder.c_str()) != 0) {
    const std::string why = error_text(errno);
    throw UsageError(concat("cannot enter ", quote(folder), " on this host (", why,
                            "); start the job in a folder that every host has"));
  }
  ChildProcess::Options options{.executable = own_executable(),
                                .argv = unpack(request.text("arguments")),
                                .environment = current_environment()};
  options.argv.insert(options.argv.begin(), {options.executable, "run"});
  drop_launcher_variables(options.environment);
  options.environment["PWD"] = folder;
  for (const auto& [name, value] : as_pairs(unpack(request.text("variables"))))
    options.environment[name] = value;
  return ChildProcess(options);
}

}  // namespace

Message RemoteRequest::as_message() const {
  Message request("order");
  request.set("protocol", kProtocolVersion).set("folder", folder).set("arguments", pack(arguments));
  return request.set("variables", pack_pairs(variables)).set("timeout", node_timeout);
}

int run_remote_node() {
  Connection connection{
      FileDescriptor(checked(fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0), "cannot read input"))};
  const Message request = await_request(connection);
  connection.trust({.idle_timeout = Seconds(parse_number(request.text("timeout")).value_or(0))});

  const FileDescriptor signals = open_signalfd(relayed_signals());
  Clock::watch_for_stops();
  const ChildProcess node = start_node(request);
  ChildExit ended;
  bool has_stopped_node = false;
  while ((ended = reap_child().value_or(ChildExit{})).pid != node.pid()) {
    while (const auto message = connection.receive()) node.signal_group(message->number("signal"));
    // A killed ssh client looks like a reset connection, so the ranks always get to save.
    if (connection.close_reason() && !std::exchange(has_stopped_node, true))
      node.signal_group(SIGTERM);
    Poller poller;
    connection.prepare(poller);
    poller.watch(signals.get());
    poller.wait();
    connection.advance(poller);
    for (signalfd_siginfo info{}; read(signals.get(), &info, sizeof info) > 0;) {
      if (info.ssi_signo != SIGCHLD) node.signal_group(static_cast<int>(info.ssi_signo));
    }
  }
  if (ended.wait_status == 0) write_all(STDOUT_FILENO, CompletionMarker::kText);
  return exit_code_of_wait_status(ended.wait_status);
}

}  // namespace xlaunch
