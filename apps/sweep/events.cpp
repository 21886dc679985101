#include "apps/sweep/events.h"

#include <sys/signalfd.h>

#include <algorithm>
#include <future>
#include <thread>

#include "lib/base/error.h"
#include "lib/base/signals.h"
#include "lib/base/text.h"

namespace xlaunch::sweep {
namespace {

/// Without the suspend signals, and those that we were told to ignore, as by nohup.
sigset_t other_signals() {
  sigset_t signals = relayed_signals();
  for (const int signal : kSuspendSignals) sigdelset(&signals, signal);
  return signals;
}

}  // namespace

bool asks_for_stop(int signal) { return is_stop_signal(signal) || signal == SIGUSR1; }

// The signals stay blocked, so that a late one can change neither the matrix nor the exit code.
Events::Events()
    : signals_(open_signalfd(other_signals())),
      suspend_signals_(open_signalfd(signal_set(kSuspendSignals))) {
  std::signal(SIGCHLD, SIG_DFL);  // if it was left ignored, exit codes would be thrown away
}

std::vector<int> Events::wait() {
  Poller poller;
  return run_once(poller);
}

std::vector<int> Events::run_once(Poller& poller) {
  poller.watch(signals_.get());
  poller.watch(suspend_signals_.get());
  console_.prepare(poller);
  poller.wait();
  console_.advance(poller);

  // Read no other signal, as suspend_self must still find a SIGCONT that has come since.
  if (poller.is_ready(suspend_signals_.get())) return {SIGTSTP};
  std::vector<int> received;
  for (signalfd_siginfo info{}; read(signals_.get(), &info, sizeof info) > 0;) {
    received.push_back(static_cast<int>(info.ssi_signo));
  }
  if (console_.has_lost_reader() && !std::exchange(has_lost_reader_, true))
    received.push_back(SIGPIPE);
  for (const int signal : received) {
    // The signal that killed the reader may arrive after the broken pipe.
    if (asks_for_stop(signal) && stop_signal_.value_or(SIGPIPE) == SIGPIPE) stop_signal_ = signal;
  }
  return received;
}

bool Events::wait_for_reader(const std::function<bool()>& is_done, int descriptor) {
  for (Instant deadline = kNever; !is_done();) {
    if (Clock::now() >= deadline) return false;
    if (stop_signal_) deadline = std::min(deadline, from_now(kFinalWriteTimeout));
    Poller poller;
    poller.watch(descriptor);
    poller.wake_at(deadline);
    if (std::ranges::count(run_once(poller), SIGTSTP) == 0) continue;
    suspend_self();
    deadline = kNever;
  }
  return true;
}

void Events::flush() {
  wait_for_reader([this] { return console_.has_written_everything(); });
}

int Events::finish(std::string output) {
  flush();
  // Not through the console, which does not tell whether a write has failed.
  Pipe done = make_pipe();
  std::promise<int> promise;
  std::future<int> result = promise.get_future();
  // Never joined: it may be blocked for ever. Its end closes the pipe.
  std::thread([text = std::move(output), promise = std::move(promise),
               end = std::move(done.write_end)]() mutable {
    promise.set_value(write_all(STDOUT_FILENO, text));
  }).detach();
  const auto is_done = [&] { return result.wait_for(Seconds(0)) == std::future_status::ready; };
  const int error = wait_for_reader(is_done, done.read_end.get()) ? result.get() : EPIPE;
  if (error == 0) return 0;
  if (error == EPIPE) return exit_code_of_signal(stop_signal_.value_or(SIGPIPE));
  write_errors(concat("xlaunch: cannot write to standard output: ", error_text(error), '\n'));
  flush();
  return kExitFailure;
}

}  // namespace xlaunch::sweep
