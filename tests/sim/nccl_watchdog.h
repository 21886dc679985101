#pragma once

#include <chrono>
#include <condition_variable>
#include <thread>

#include "tests/sim/streams.h"

namespace sim {

/// The thread through which ProcessGroupNCCL ends a process whose collective failed or timed out.
class Watchdog {
 public:
  Watchdog(int rank, c10::Stream stream, std::chrono::milliseconds timeout);

  /// For collectives that are yet to come.
  void set_timeout(std::chrono::milliseconds timeout) { timeout_ = timeout; }
  /// The collective will never end. With no `error`, that shows when its time is up.
  void note_stall(std::string_view collective, const std::string& error);

 private:
  void watch(const std::stop_token& stop);

  int rank_;
  c10::Stream stream_;
  std::chrono::milliseconds timeout_;
  std::mutex mutex_;
  std::condition_variable_any has_stalled_;
  std::string message_;
  std::chrono::steady_clock::time_point deadline_;
  std::jthread thread_;
};

}  // namespace sim
