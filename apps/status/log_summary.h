#pragma once

#include <sys/types.h>

#include <filesystem>

#include "apps/common/runs/metrics_line.h"
#include "apps/status/series.h"
#include "apps/status/step_rate.h"

namespace xlaunch::status {

struct Metric {
  std::string_view name;
  const Series* series;
};

/// What a metrics.jsonl holds, in bounded memory.
class LogSummary {
 public:
  explicit LogSummary(std::size_t most_buckets) : most_buckets_(most_buckets) {}

  /// Reads what has been added since the last call, or all again if the file was cut back or
  /// replaced. A missing file is an empty one. Throws UsageError if it cannot be read.
  void update(const std::filesystem::path& path);

  /// In the order of their first lines. They last until the next update.
  [[nodiscard]] std::vector<Metric> metrics() const;
  /// The last line's. While no line has had one, lines are counted.
  [[nodiscard]] std::int64_t step() const { return step_.value_or(lines_); }
  [[nodiscard]] std::int64_t lines() const { return lines_; }
  [[nodiscard]] std::int64_t damaged_lines() const { return damaged_lines_; }
  [[nodiscard]] bool has_left_out_names() const { return parser_.has_left_out_names(); }
  /// When the last line came: by its own word, or else by the file's time.
  [[nodiscard]] double last_time() const { return timestamp_.value_or(file_time_); }
  [[nodiscard]] const StepRate& rate() const { return rate_; }

 private:
  void read_on(int file, off_t size);
  /// False if it is damaged.
  bool add_line(std::string_view text);

  std::size_t most_buckets_;
  MetricsParser parser_;
  std::vector<Series> series_;  // by the parser's numbers
  StepRate rate_;
  std::optional<std::int64_t> step_;
  std::optional<double> timestamp_;
  std::int64_t lines_ = 0;
  std::int64_t damaged_lines_ = 0;

  ino_t inode_ = 0;
  double file_time_ = 0;
  off_t offset_ = 0;
  std::string before_offset_;  // tells a file that was cut back and has grown again
  bool is_in_long_line_ = false;
};

}  // namespace xlaunch::status
