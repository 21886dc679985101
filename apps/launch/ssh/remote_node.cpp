#include "apps/launch/ssh/remote_node.h"

#include <sys/signalfd.h>
#include <sys/wait.h>

#include "apps/common/config/config_file.h"
#include "apps/common/console/console_writer.h"
#include "apps/common/plan/ssh_plan.h"
#include "apps/common/process/child_process.h"
#include "apps/common/process/process_tree.h"
#include "apps/common/process/program.h"
#include "apps/common/process/signals.h"
#include "apps/launch/nodes/connection.h"
#include "apps/launch/nodes/handshake.h"
#include "apps/launch/ssh/completion_marker.h"
#include "lib/base/error.h"
#include "lib/base/text.h"

namespace xlaunch {
namespace {

constexpr Seconds kLongestWaitForOrder{60};

Message await_order(Link& link) {
  link.trust({.longest_silence = kLongestWaitForOrder});
  while (true) {
    if (auto order = link.receive()) return *order;
    if (const auto& loss = link.loss()) {
      throw UsageError(concat(kRemoteNodeFlag,
                              " is for `xlaunch run --hosts` to use, and no order ",
                              "came from that: ", *loss));
    }
    Poller poller;
    link.prepare(poller);
    poller.wait();
    link.advance(poller);
  }
}

ChildProcess start_node(const Message& order) {
  if (order.number("protocol") != kProtocolVersion) {
    throw UsageError("this host has another version of xlaunch; install the same on every host");
  }
  const std::string& folder = order.text("folder");
  if (chdir(folder.c_str()) != 0) {
    const std::string why = error_text(errno);
    throw UsageError(concat("cannot enter ", quote(folder), " on this host (", why,
                            "); start the job in a folder that every host has"));
  }
  ChildProcess::Options options{.executable = own_executable(),
                                .argv = unpack(order.text("arguments")),
                                .environment = current_environment()};
  options.argv.insert(options.argv.begin(), {options.executable, "run"});
  drop_launcher_variables(options.environment);
  options.environment["PWD"] = folder;
  for (const auto& [name, value] : as_pairs(unpack(order.text("variables"))))
    options.environment[name] = value;
  return ChildProcess(options);
}

}  // namespace

Message RemoteOrder::as_message() const {
  Message order("order");
  order.set("protocol", kProtocolVersion).set("folder", folder).set("arguments", pack(arguments));
  return order.set("variables", pack_pairs(variables)).set("timeout", node_timeout);
}

int run_remote_node() {
  Link link{FileDescriptor(checked(fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0), "cannot read input"))};
  const Message order = await_order(link);
  link.trust({.longest_silence = Seconds(parse_number(order.text("timeout")).value_or(0))});

  const FileDescriptor signals = open_signalfd(relayed_signals());
  Clock::watch_for_stops();
  const ChildProcess node = start_node(order);
  int status = 0;
  bool has_acted_on_loss = false;
  while (reap_child(&status) != node.pid()) {
    while (const auto message = link.receive()) node.signal_group(message->number("signal"));
    // A killed first launcher cannot be told from a reset connection, so the ranks always save.
    if (link.loss() && !std::exchange(has_acted_on_loss, true)) node.signal_group(SIGTERM);
    Poller poller;
    link.prepare(poller);
    poller.watch(signals.get());
    poller.wait();
    link.advance(poller);
    for (signalfd_siginfo info{}; read(signals.get(), &info, sizeof info) > 0;) {
      if (info.ssi_signo != SIGCHLD) node.signal_group(static_cast<int>(info.ssi_signo));
    }
  }
  if (status == 0) write_all(STDOUT_FILENO, Receipt::kText);
  return exit_code_of_wait_status(status);
}

}  // namespace xlaunch
