#pragma once

#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "apps/common/process/clock.h"
#include "lib/base/file_descriptor.h"

namespace xlaunch {

/// A queue of output for one file, and the thread that writes it.
class ConsoleWriter {
 public:
  /// The thread is never joined, as it may be blocked in a write for ever.
  static std::shared_ptr<ConsoleWriter> start();
  void stop();

  void push(int descriptor, std::string_view bytes);

  [[nodiscard]] std::size_t queued_bytes() const { return queued_bytes_; }
  /// How long the present write has been blocked.
  [[nodiscard]] Seconds time_blocked() const;
  [[nodiscard]] bool has_lost_reader() const { return has_lost_reader_; }
  /// An eventfd that is signalled whenever the queue has shrunk.
  [[nodiscard]] int progress() const { return progress_.get(); }

 private:
  using Queue = std::vector<std::pair<int, std::string>>;

  ConsoleWriter();
  void run();
  Queue take();
  void write(int descriptor, std::string_view bytes);

  FileDescriptor progress_;
  std::atomic<std::size_t> queued_bytes_ = 0;
  std::atomic<bool> has_lost_reader_ = false;
  std::atomic<Instant> write_began_ = kNever;
  std::mutex mutex_;
  std::condition_variable changed_;
  Queue queue_;
  bool is_stopped_ = false;
  std::set<int> reported_;
};

/// Returns 0, or the error that stopped it.
int write_all(int descriptor, std::string_view bytes);

}  // namespace xlaunch
