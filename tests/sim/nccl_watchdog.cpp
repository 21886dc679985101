#include "tests/sim/nccl_watchdog.h"

#include <c10/util/env.h>

namespace sim {
namespace {

int setting(const char* name, int fallback) {
  const auto text = c10::utils::get_env(name);
  return text ? std::stoi(*text) : fallback;
}

}  // namespace

Watchdog::Watchdog(int rank, c10::Stream stream, std::chrono::milliseconds timeout)
    : rank_(rank),
      stream_(stream),
      timeout_(timeout),
      thread_([this](const std::stop_token& stop) { watch(stop); }) {}

void Watchdog::note_stall(std::string_view collective, const std::string& error) {
  const std::scoped_lock locked(mutex_);
  if (!message_.empty()) return;
  deadline_ = std::chrono::steady_clock::now();
  message_ = error;
  if (error.empty()) {
    deadline_ += timeout_;
    message_ =
        c10::str("Watchdog caught collective operation timeout: WorkNCCL(OpType=", collective,
                 ") ran for ", timeout_.count(), " milliseconds before timing out.");
  }
  has_stalled_.notify_one();
}

void Watchdog::watch(const std::stop_token& stop) {
  std::unique_lock locked(mutex_);
  if (!has_stalled_.wait(locked, stop, [this] { return !message_.empty(); })) return;
  has_stalled_.wait_until(locked, stop, deadline_, [] { return false; });
  if (stop.stop_requested()) return;
  locked.unlock();

  const int mode = setting("TORCH_NCCL_ASYNC_ERROR_HANDLING", 3);
  // Aborting the communicator lets its kernels end, and the program go on with what they left.
  if (mode == 1 || mode == 2) release_stalls(stream_);
  std::this_thread::sleep_for(
      std::chrono::milliseconds(4 * setting("TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC", 15000)));
  TORCH_CHECK_WITH(DistBackendError, mode == 0 || mode == 2, "[PG ID 0 Rank ", rank_,
                   "] Process group watchdog thread terminated with exception: ", message_);
}

}  // namespace sim
