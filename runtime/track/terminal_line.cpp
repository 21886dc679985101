#include "runtime/track/terminal_line.h"

#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdio>
#include <iostream>

namespace xlaunch::detail {
namespace {

std::atomic<bool> is_line_drawn = false;

/// Not through std::cerr, which would erase the line first.
void overwrite_line(const std::string& text, const char* end = "") {
  (void)std::fputs(('\r' + text + "\033[K" + end).c_str(), stderr);
  (void)std::fflush(stderr);
}

/// Before it writes, a stream flushes the one that it is tied to, which is then this one.
class LineEraser : public std::streambuf {
 public:
  explicit LineEraser(std::ostream& printer) : earlier_tie_(printer.tie()) {
    printer.tie(&stream_);
  }

 protected:
  int sync() override {
    if (is_line_drawn.exchange(false)) overwrite_line("");
    if (earlier_tie_ != nullptr) earlier_tie_->flush();
    return 0;
  }

 private:
  std::ostream* earlier_tie_;
  std::ostream stream_{this};
};

/// A pipe may lead to it, as through tee.
bool may_output_reach_terminal() {
  struct stat about{};
  return fstat(STDOUT_FILENO, &about) == 0 && !S_ISREG(about.st_mode);
}

}  // namespace

void draw_terminal_line(const std::string& text) {
  // Never destroyed, as the streams are not.
  [[maybe_unused]] static const std::array erasers = {
      new LineEraser(std::cerr), new LineEraser(std::clog),
      may_output_reach_terminal() ? new LineEraser(std::cout) : nullptr};
  // As std::cerr would. On a terminal the bar would then overwrite a line that has no end yet.
  is_line_drawn = false;
  if (isatty(STDOUT_FILENO) == 0) std::cout.flush();
  overwrite_line(text);
  is_line_drawn = true;
}

void end_terminal_line(const std::string& text) {
  is_line_drawn = false;
  overwrite_line(text, "\n");
}

}  // namespace xlaunch::detail
