#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "apps/common/process/clock.h"

namespace xlaunch {

/// Merges several streams into one file or terminal so that their lines do not mix.
///
/// An unfinished line is shown after a moment, since it may be a prompt or a progress bar. The
/// other streams then give it a little while to finish before they start a new line.
class LineMerger {
 public:
  static constexpr auto kPromptDelay = std::chrono::milliseconds(100);
  static constexpr auto kOpenLineTimeout = std::chrono::seconds(1);
  /// The most that is held back for one stream; a longer line goes out in pieces.
  static constexpr std::size_t kMostHeldBytes = std::size_t{1} << 20U;

  using Writer = std::function<void(std::string_view)>;

  /// Returns the stream's number.
  std::size_t add_stream(std::string prefix, Writer write);
  void feed(std::size_t number, std::string_view bytes, Instant now);
  void close(std::size_t number, Instant now);

  /// Writes what has waited long enough. Call it at next_deadline().
  void advance(Instant now);
  [[nodiscard]] Instant next_deadline() const;

 private:
  struct Stream {
    std::string prefix;
    Writer write;
    std::string held;
    std::size_t whole_bytes = 0;  // of `held`, up to its last newline
    Instant unfinished_due = kNever;
    bool is_closed = false;
  };
  struct OpenLine {
    std::size_t owner = 0;
    Instant reserved_until;
    bool is_redrawn = false;   // it holds a \r
    bool is_erasable = false;  // a bar on a terminal, which its owner will draw again
  };

  [[nodiscard]] Instant due_time(std::size_t number) const;
  /// What makes room for another stream's text.
  [[nodiscard]] std::string_view separator(const OpenLine& line, std::string_view next) const;
  void flush(std::size_t number, Instant now);
  void write(std::size_t number, std::string_view text, Instant now);

  std::vector<Stream> streams_;
  std::optional<OpenLine> open_line_;
  bool at_line_start_ = true;
};

}  // namespace xlaunch
