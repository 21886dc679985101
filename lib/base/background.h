#pragma once

#include <pthread.h>

#include <csignal>
#include <future>
#include <thread>

namespace xlaunch {

/// Runs `work` on a thread that takes no signals, and that nothing has to wait for: it may hang in
/// a file server. Throws std::system_error.
template <typename Work>
std::future<void> run_in_background(Work work) {
  std::packaged_task<void()> task(std::move(work));
  std::future<void> done = task.get_future();
  struct SignalsBlocked {
    sigset_t before{};
    ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &before, nullptr); }
  } blocked;
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, &blocked.before);
  std::thread(std::move(task)).detach();
  return done;
}

}  // namespace xlaunch
