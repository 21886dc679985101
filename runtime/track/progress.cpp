#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <iomanip>
#include <iostream>
#include <optional>
#include <utility>

#include "lib/base/text.h"
#include "runtime/track/sinks.h"

namespace xlaunch::detail {
namespace {

using Clock = std::chrono::steady_clock;

std::string clock_text(double seconds) {
  const auto whole = static_cast<std::int64_t>(seconds);
  return concat(whole / 3600, ':', std::setfill('0'), std::setw(2), whole / 60 % 60, ':',
                std::setw(2), whole % 60);
}

/// A bar that is redrawn in place on a terminal. In a file it is a line for each tenth of the run,
/// or one a minute if the length is unknown.
class Progress : public Sink {
 public:
  explicit Progress(std::int64_t total) : total_(total), on_terminal_(isatty(STDERR_FILENO) != 0) {}
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() override {
    if (is_on_screen_) std::cerr << '\n';
  }

  void write(const MetricRow& line) override {
    const auto now = Clock::now();
    const bool is_first = !first_;
    if (is_first) first_ = {now, line.step};
    if (!is_first && !is_time(now, line.step)) return;
    shown_ = {now, line.step};
    std::string text = describe(line, *first_, now);
    if (on_terminal_) {
      winsize size{};
      const bool is_known = ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0;
      text = concat('\r', text.substr(0, (is_known ? size.ws_col : 80) - 1), kEraseRest);
    }
    std::cerr << text + (on_terminal_ ? "" : "\n");
    is_on_screen_ = on_terminal_;
  }

  void clear_line() override {
    if (std::exchange(is_on_screen_, false)) std::cerr << concat('\r', kEraseRest);
  }

 private:
  static constexpr const char* kEraseRest = "\033[K";
  struct Moment {
    Clock::time_point time;
    std::int64_t step = 0;
  };

  [[nodiscard]] bool is_time(Clock::time_point now, std::int64_t step) const {
    if (on_terminal_) return step == total_ || now - shown_.time >= std::chrono::milliseconds(100);
    if (total_ > 0) return step * 10 / total_ > shown_.step * 10 / total_;
    return now - shown_.time >= std::chrono::minutes(1);
  }

  [[nodiscard]] std::string describe(const MetricRow& line, Moment first,
                                     Clock::time_point now) const {
    constexpr std::int64_t kWidth = 16;
    std::ostringstream text;
    if (total_ > 0 && on_terminal_) {
      const std::int64_t done = std::clamp<std::int64_t>(line.step * kWidth / total_, 0, kWidth);
      text << '[' << std::string(done, '#') << std::string(kWidth - done, '.') << "] ";
    }
    text << "step " << line.step << (total_ > 0 ? concat('/', total_) : "");
    if (line.step > first.step) {
      const double rate = static_cast<double>(line.step - first.step) /
                          std::chrono::duration<double>(now - first.time).count();
      text << "  " << std::setprecision(rate < 1000 ? 3 : 6) << rate << "/s";
      if (total_ > line.step)
        text << "  " << clock_text(static_cast<double>(total_ - line.step) / rate) << " left";
    }
    text << std::setprecision(5);
    for (const auto& [name, value] : line.values) text << "  " << name << ' ' << value;
    return text.str();
  }

  std::int64_t total_;
  bool on_terminal_;
  bool is_on_screen_ = false;
  std::optional<Moment> first_;
  Moment shown_;
};

}  // namespace

std::unique_ptr<Sink> open_progress(std::int64_t total_updates) {
  return std::make_unique<Progress>(total_updates);
}

}  // namespace xlaunch::detail
