#include "runtime/training/stop_signals.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>

namespace xlaunch::detail {
namespace {

constexpr std::array kSignals = {SIGTERM, SIGUSR1, SIGINT};

int users = 0;
std::array<struct sigaction, kSignals.size()> previous;
std::atomic<const StatusPage*> page = nullptr;
std::atomic<pid_t> owner = 0;
std::atomic<bool> received = false;
std::atomic<bool> interrupted = false;

void on_signal(int signal) {
  if (getpid() != owner) {  // a forked child, which has nothing to save
    sigaction(signal, &previous[std::ranges::find(kSignals, signal) - kSignals.begin()], nullptr);
    (void)std::raise(signal);
    return;
  }
  received = true;
  // Under the launcher, a second Ctrl-C comes as SIGKILL.
  const bool is_second_interrupt =
      signal == SIGINT && interrupted.exchange(true) && page.load()->path().empty();
  if (!page.load()->abort_requested() && !is_second_interrupt) {
    page.load()->report_save_request();  // or unread output could hold the save up
    return;
  }
  (void)std::signal(signal, SIG_DFL);
  (void)std::raise(signal);
}

}  // namespace

StopSignals::StopSignals(const StatusPage& status) {
  if (owner.exchange(getpid()) != getpid()) {  // a forked child begins afresh
    const bool has_handlers = users > 0 || received.exchange(false);
    for (std::size_t i = 0; has_handlers && i < kSignals.size(); ++i)
      sigaction(kSignals[i], &previous[i], nullptr);
    users = 0;
    received = interrupted = false;
    page = nullptr;
  }
  if (users++ > 0) return;
  if (page == nullptr)
    page = new StatusPage(status);  // never freed: a handler may still be running
  if (received) return;             // the handlers are still in place
  struct sigaction action{};
  action.sa_handler = on_signal;
  action.sa_flags = SA_RESTART;
  for (std::size_t i = 0; i < kSignals.size(); ++i) sigaction(kSignals[i], &action, &previous[i]);
}

StopSignals::~StopSignals() {
  // After a request to stop the handlers stay, so that a second one cannot cut the exit short.
  if (--users > 0 || received) return;
  for (std::size_t i = 0; i < kSignals.size(); ++i) sigaction(kSignals[i], &previous[i], nullptr);
}

bool StopSignals::were_received() { return received; }

}  // namespace xlaunch::detail
