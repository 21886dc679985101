#include "apps/status/watch.h"

#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <csignal>
#include <iostream>
#include <sstream>
#include <utility>

#include "apps/common/text/display.h"
#include "apps/status/views.h"
#include "lib/base/environment.h"
#include "lib/base/text.h"

namespace xlaunch::status {
namespace {

constexpr int kIntervalMs = 1000;
/// How long a log of an unknown writer must be still, for the watch to end.
constexpr double kQuietSeconds = 10;

winsize window_size() {
  winsize size{};
  if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_row > 2 && size.ws_col > 2)
    return size;
  return {.ws_row = 24, .ws_col = 100};
}

/// Draws from the top, so that a typed key or a new window size spoils only one frame.
class Screen {
 public:
  void draw(const std::string& text) {
    const winsize size = window_size();
    // What was there before goes to the scrollback.
    std::string frame(std::exchange(is_used_, true) ? 0 : size.ws_row - 1, '\n');
    frame += "\x1b[H";
    std::istringstream lines(text);
    auto left = std::ranges::count(text, '\n');
    std::string line;
    for (int rows = size.ws_row - 1; rows > 0 && std::getline(lines, line); --rows, --left) {
      if (rows == 1 && left > 1) line = concat("... and ", left, " more lines");
      frame += clipped(line, size.ws_col - 1) + "\x1b[K\n";
    }
    std::cout << frame << "\x1b[J";
  }

  void clear() const {
    if (is_used_) std::cout << "\x1b[H\x1b[J";
  }

 private:
  bool is_used_ = false;
};

/// Tells what is new since the last overview.
class Changes {
 public:
  std::vector<const Run*> in(const Overview& overview) {
    std::vector<const Run*> changed;
    for (const Run& run : overview.runs) {
      const RunStatus& status = run.status;
      const std::string now = concat(as_line(run), status.restarts, ' ', run.log->lines(), ' ',
                                     run.log->damaged_lines(), ' ', in_full(run.log->last_time()),
                                     ' ', join(status.checkpoints.steps, ","));
      if (std::exchange(seen_[run.folder], now) != now) changed.push_back(&run);
    }
    return changed;
  }

 private:
  std::map<std::filesystem::path, std::string> seen_;
};

bool has_ended(const Overview& overview) {
  return overview.not_found.empty() && overview.state() != RunState::kRunning &&
         std::ranges::none_of(overview.runs, [&](const Run& run) {
           return !run.status.is_state_known &&
                  std::abs(overview.time - run.log->last_time()) < kQuietSeconds;
         });
}

/// A pipe that its reader has closed ends the watch, even when there is nothing to write.
void pause_between_looks() {
  pollfd output{.fd = STDOUT_FILENO};
  if (poll(&output, 1, kIntervalMs) <= 0) return;
  raise(SIGPIPE);
  std::cout.setstate(std::ios::badbit);
}

}  // namespace

std::size_t output_width() { return window_size().ws_col - 1; }

void watch(Observer& observer, bool is_json,
           const std::function<void(const Overview&)>& on_change) {
  const bool redraws =
      !is_json && isatty(STDOUT_FILENO) == 1 && lookup(current_environment(), "TERM") != "dumb";
  Screen screen;
  Changes changes;
  std::vector<std::filesystem::path> awaited;
  for (; std::cout; pause_between_looks()) {
    const Overview overview = observer.look();
    if (std::exchange(awaited, overview.not_found) != awaited && !awaited.empty())
      std::cerr << printable("xlaunch: " + why_no_run(awaited.front()))
                << "; waiting for a run there\n";
    const std::vector<const Run*> changed = changes.in(overview);
    if (!changed.empty()) on_change(overview);
    if (is_json && !changed.empty()) std::cout << as_json(overview);
    if (has_ended(overview)) {
      screen.clear();
      if (!is_json) std::cout << as_text(overview, output_width());
      return;
    }
    if (redraws && !overview.runs.empty()) screen.draw(as_text(overview, output_width()));
    if (!redraws && !is_json) {
      for (const Run* run : changed) std::cout << as_line(*run);
    }
    std::cout.flush();
  }
}

}  // namespace xlaunch::status
