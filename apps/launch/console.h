#pragma once

#include <array>
#include <memory>
#include <string>

#include "apps/launch/line_merger.h"
#include "apps/launch/poller.h"

namespace xlaunch {

/// The launcher's standard output and error. A thread does the writing, so that a reader who has
/// stopped reading holds up the workers, and never the handling of signals and exits.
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
  /// The launcher's own words, on standard error.
  void say(std::string_view message);

  void prepare(Poller& poller) const;
  void advance(const Poller& poller);

  /// Feed it no more for now.
  [[nodiscard]] bool is_full() const;
  [[nodiscard]] bool has_written_everything() const;
  /// The other end of a pipe was closed, as by `head`.
  [[nodiscard]] bool has_lost_reader() const;

 private:
  class Writer;
  std::shared_ptr<Writer> writer_;
  std::array<LineMerger, 2> mergers_;
  bool is_one_file_;
  Stream own_;
};

/// Returns 0, or the error that stopped it.
int write_all(int descriptor, std::string_view bytes);

}  // namespace xlaunch
