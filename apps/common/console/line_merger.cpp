#include "apps/common/console/line_merger.h"

#include <algorithm>

namespace xlaunch {
namespace {

constexpr auto kNone = std::string_view::npos;
constexpr std::size_t kStdioBlock = 4096;
constexpr Instant kAlready{};

/// Whether the first line of the text returns to its start, as a progress bar does.
bool redraws(std::string_view text) {
  const std::size_t end = text.find('\n');
  const std::size_t carriage_return = text.substr(0, end).find('\r');
  return carriage_return != kNone && carriage_return + 1 != end;
}

}  // namespace

std::size_t LineMerger::add_stream(std::string prefix, Writer write) {
  // Finished streams are reused, or each restart would slow the event loop.
  const auto is_finished = [&](std::size_t number) {
    return streams_[number].is_closed && streams_[number].held.empty() &&
           (!open_line_ || open_line_->owner != number);
  };
  std::size_t number = 0;
  while (number < streams_.size() && !is_finished(number)) ++number;
  if (number == streams_.size()) streams_.emplace_back();
  streams_[number] = {std::move(prefix), std::move(write)};
  return number;
}

void LineMerger::feed(std::size_t number, std::string_view bytes, Instant now) {
  Stream& stream = streams_.at(number);
  if (const std::size_t newline = bytes.rfind('\n'); newline != kNone) {
    stream.whole_bytes = stream.held.size() + newline + 1;
    stream.unfinished_due = kNever;
  }
  stream.held += bytes;
  // Whole blocks come from a full stdio buffer, so this is no prompt: wait for the line's end.
  if (stream.held.size() == stream.whole_bytes || bytes.size() % kStdioBlock == 0) {
    stream.unfinished_due = kNever;
  } else {
    stream.unfinished_due = std::min(stream.unfinished_due, now + kPromptDelay);
  }
  flush(number, now);
}

void LineMerger::close(std::size_t number, Instant now) {
  streams_.at(number).is_closed = true;
  streams_.at(number).unfinished_due = now;
  flush(number, now);
  advance(now);
}

void LineMerger::advance(Instant now) {
  for (std::size_t number = 0; number < streams_.size(); ++number) flush(number, now);
}

Instant LineMerger::next_deadline() const {
  Instant deadline = kNever;
  for (std::size_t number = 0; number < streams_.size(); ++number) {
    deadline = std::min(deadline, due_time(number));
  }
  return deadline;
}

Instant LineMerger::due_time(std::size_t number) const {
  const Stream& stream = streams_[number];
  if (stream.held.empty()) return kNever;
  if (stream.held.size() >= kMostHeldBytes) return kAlready;
  const Instant ready = stream.whole_bytes > 0 ? kAlready : stream.unfinished_due;
  if (!open_line_ || open_line_->owner == number || open_line_->is_redrawn ||
      streams_[open_line_->owner].is_closed) {
    return ready;
  }
  return std::max(ready, open_line_->reserved_until);
}

void LineMerger::flush(std::size_t number, Instant now) {
  Stream& stream = streams_[number];
  while (due_time(number) <= now) {
    const std::size_t size = stream.whole_bytes > 0 ? stream.whole_bytes : stream.held.size();
    write(number, std::string_view(stream.held).substr(0, size), now);
    stream.held.erase(0, size);
    stream.whole_bytes = 0;
    if (stream.held.empty()) stream.unfinished_due = kNever;
  }
}

std::string_view LineMerger::separator(const OpenLine& line, std::string_view next) const {
  if (line.is_erasable && !streams_[line.owner].is_closed) return "\r\033[K";
  // Two progress bars take turns on one line, or they would scroll the screen.
  return line.is_redrawn && redraws(next) ? "\r" : "\n";
}

void LineMerger::write(std::size_t number, std::string_view text, Instant now) {
  if (open_line_ && open_line_->owner != number) {
    streams_[open_line_->owner].write(separator(*open_line_, text));
    open_line_.reset();
    at_line_start_ = true;
  }
  const Stream& stream = streams_[number];
  if (stream.prefix.empty()) {
    stream.write(text);
  } else {
    std::string prefixed;
    for (const char c : text) {
      const bool is_empty_line = c == '\n' && !open_line_ && prefixed.empty();
      const bool follows_newline = !prefixed.empty() && prefixed.back() == '\n';
      if (c == '\n' ? is_empty_line || follows_newline : at_line_start_ && c != '\r') {
        prefixed += stream.prefix;
      }
      prefixed += c;
      at_line_start_ = c == '\n' || c == '\r';
    }
    stream.write(prefixed);
  }

  if (text.ends_with('\n')) {
    open_line_.reset();
    at_line_start_ = true;
    return;
  }
  if (!open_line_) open_line_ = {.owner = number, .reserved_until = now + kOpenLineTimeout};
  open_line_->is_redrawn = open_line_->is_redrawn || redraws(text);
  open_line_->is_erasable = redraws(text) && text.ends_with("\033[K");
}

}  // namespace xlaunch
