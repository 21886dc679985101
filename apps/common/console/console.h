#pragma once

#include <algorithm>
#include <memory>
#include <string>
#include <vector>

#include "apps/common/console/console_writer.h"
#include "apps/common/console/line_merger.h"
#include "apps/common/process/poller.h"

namespace xlaunch {

/// How long a process that is stopping waits for a reader that makes no progress.
inline constexpr Seconds kFinalWriteTimeout{2};

/// The launcher's standard output and error. Each is written by its own thread, so a stalled reader
/// blocks only the workers that write to that stream.
class Console {
 public:
  /// One source of lines.
  struct Stream {
    LineMerger* merger = nullptr;
    std::size_t number = 0;

    void feed(std::string_view bytes) const { merger->feed(number, bytes, Clock::now()); }
    void close() const { merger->close(number, Clock::now()); }
  };

  Console();
  Console(const Console&) = delete;
  Console& operator=(const Console&) = delete;
  ~Console();

  /// `descriptor` is STDOUT_FILENO or STDERR_FILENO.
  Stream open_stream(int descriptor, std::string prefix);
  /// A message of the launcher's own, on standard error.
  void say(std::string_view message);

  void prepare(Poller& poller) const;
  void advance(const Poller& poller);

  /// While ranks save or stop, a reader must not block them: the queue grows, then drops output.
  void set_urgent(bool is_urgent) { urgent_until_ = is_urgent ? kNever : Instant(); }
  /// For a save signal that the program may ignore.
  void set_urgent_for(Seconds time) { urgent_until_ = std::max(urgent_until_, from_now(time)); }
  /// Says, once, that some of the stream was not written.
  void report_loss(int descriptor);

  /// Whether to stop feeding this stream for now.
  [[nodiscard]] bool is_full(int descriptor) const;
  [[nodiscard]] std::size_t queued_bytes() const;
  [[nodiscard]] bool has_written(int descriptor) const;
  [[nodiscard]] bool has_written_everything() const;
  /// The other end of a pipe was closed, as by `head`.
  [[nodiscard]] bool has_lost_reader() const;

 private:
  struct File {
    std::shared_ptr<ConsoleWriter> writer = ConsoleWriter::start();
    LineMerger merger;
    bool has_dropped = false;
    bool has_reported_loss = false;
  };

  [[nodiscard]] std::size_t index_of(int descriptor) const;
  [[nodiscard]] bool is_urgent() const { return Clock::now() < urgent_until_; }
  [[nodiscard]] bool is_dropping(const File& file) const;
  [[nodiscard]] bool is_full(const File& file) const;

  std::vector<File> files_;  // one, if both streams lead to the same
  Stream own_;
  Instant urgent_until_;
};

}  // namespace xlaunch
