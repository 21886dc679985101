#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <iomanip>
#include <iostream>
#include <optional>
#include <utility>

#include "lib/base/text.h"
#include "lib/base/utf8.h"
#include "runtime/track/metrics_file.h"
#include "runtime/track/terminal_line.h"

namespace xlaunch::detail {
namespace {

using Clock = std::chrono::steady_clock;

std::string clock_text(double seconds) {
  const auto whole = static_cast<std::int64_t>(seconds);
  return concat(whole / 3600, ':', std::setfill('0'), std::setw(2), whole / 60 % 60, ':',
                std::setw(2), whole % 60);
}

std::string rate_text(double rate) {
  return rate < 100 ? concat(std::setprecision(3), rate, "/s") : concat(std::llround(rate), "/s");
}

/// With "?" for what a terminal would obey: the controls of ASCII, and U+0080 to U+009F.
std::string without_controls(std::string_view name) {
  std::string text;
  for (const char c : repair_utf8(name)) {
    const bool is_c1 = text.ends_with('\xc2') && static_cast<unsigned char>(c) < 0xa0;
    if (is_c1) text.pop_back();
    text += is_c1 || is_control(c) ? '?' : c;
  }
  return text;
}

/// A bar that is redrawn in place on a terminal. In a file it is a line for each tenth of the run,
/// or one a minute if the length is unknown. Both end with the last step.
class Progress final : public Sink {
 public:
  explicit Progress(std::int64_t total) : total_(total), on_terminal_(isatty(STDERR_FILENO) != 0) {}
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() override { finish(); }

  void write(const MetricRow& line) override {
    const Moment now{Clock::now(), line.step};
    const bool is_first = !first_;
    const bool is_last = total_ > 0 && line.step == total_;
    if (!first_) first_ = now;
    if (is_first || line.step != latest_.step) {
      latest_ = line;
      // The last line may have waited for an evaluation.
      if (line.step > first_->step && (!is_last || rate_ == 0)) {
        rate_ = static_cast<double>(line.step - first_->step) /
                std::chrono::duration<double>(now.time - first_->time).count();
      }
    } else if (is_last) {
      // The bar has ended, so what is logged afterwards gets a plain line.
      std::cerr << join(parts_of(line), "  ") + '\n';
      return;
    } else {
      add_to_latest(line);
    }
    needs_end_ = true;
    if (is_last) {
      finish();
    } else if (is_first || is_time(now)) {
      shown_ = now;
      show(/*is_end=*/false);
    }
  }

  /// The steps that a resume skips took no time.
  void keep_first(std::int64_t /*lines*/) override {
    first_.reset();
    rate_ = 0;
  }

  void finish() override {
    if (needs_end_) show(/*is_end=*/true);
  }

 private:
  struct Moment {
    Clock::time_point time;
    std::int64_t step = 0;
  };

  void add_to_latest(const MetricRow& line) {
    for (const auto& value : line.values) {
      std::erase_if(latest_.values, [&](const auto& old) { return old.first == value.first; });
      latest_.values.push_back(value);
    }
  }

  [[nodiscard]] bool is_time(Moment now) const {
    if (on_terminal_) return now.time - shown_.time >= std::chrono::milliseconds(100);
    if (total_ > 0) return now.step * 10 / total_ > shown_.step * 10 / total_;
    return now.time - shown_.time >= std::chrono::minutes(1);
  }

  void show(bool is_end) {
    std::vector<std::string> parts = parts_of(latest_);
    if (rate_ > 0) {
      if (!is_end && total_ > latest_.step) {
        const double left = static_cast<double>(total_ - latest_.step) / rate_;
        parts.insert(parts.begin() + 1, clock_text(left) + " left");
      }
      parts.insert(parts.begin() + 1, rate_text(rate_));
    }
    needs_end_ = on_terminal_ && !is_end;
    if (on_terminal_) {
      (is_end ? end_terminal_line : draw_terminal_line)(bar_with(parts));
    } else {
      std::cerr << join(parts, "  ") + '\n';
    }
  }

  /// The step, and then each metric.
  [[nodiscard]] std::vector<std::string> parts_of(const MetricRow& line) const {
    std::vector parts{concat("step ", line.step, total_ > 0 ? concat('/', total_) : "")};
    for (const auto& [name, value] : line.values) {
      if (name != kTimeName)
        parts.push_back(concat(without_controls(name), ' ', std::setprecision(5), value));
    }
    return parts;
  }

  /// With those of the parts that fit whole. No character takes more columns than bytes.
  [[nodiscard]] std::string bar_with(const std::vector<std::string>& parts) const {
    constexpr std::int64_t kWidth = 16;
    winsize size{};
    const bool is_known = ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0;
    const std::size_t room = (is_known ? size.ws_col : 80) - 1;
    std::string text = parts.front().substr(0, room);
    if (total_ > 0 && text.size() + kWidth + 3 <= room) {
      const auto done = std::clamp<std::int64_t>(latest_.step * kWidth / total_, 0, kWidth);
      text = concat('[', std::string(done, '#'), std::string(kWidth - done, '.'), "] ", text);
    }
    for (auto part = parts.begin() + 1; part != parts.end(); ++part) {
      if (text.size() + 2 + part->size() <= room) text += "  " + *part;
    }
    return text;
  }

  std::int64_t total_;
  bool on_terminal_;
  std::optional<Moment> first_;
  Moment shown_;
  MetricRow latest_;
  double rate_ = 0;  // updates a second since `first_`
  bool needs_end_ = false;
};

}  // namespace

std::unique_ptr<Sink> open_progress(std::int64_t total_updates) {
  return std::make_unique<Progress>(total_updates);
}

}  // namespace xlaunch::detail
