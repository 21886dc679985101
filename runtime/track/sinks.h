#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

namespace xlaunch::detail {

/// One update's metrics, over all ranks.
struct MetricRow {
  std::int64_t step = 0;
  std::vector<std::pair<std::string, double>> values;
};

/// Somewhere that lines go. A failed write throws.
class Sink {
 public:
  Sink() = default;
  Sink(const Sink&) = delete;
  Sink& operator=(const Sink&) = delete;
  virtual ~Sink() = default;

  virtual void write(const MetricRow& line) = 0;
  /// Keeps only this many of an earlier run's lines. Called first, and after a resume.
  virtual void keep_first(std::int64_t /*lines*/) {}
  /// The program is ending, well or not.
  virtual void finish() {}
};

std::unique_ptr<Sink> open_tensorboard(const std::filesystem::path& folder);
std::unique_ptr<Sink> open_progress(std::int64_t total_updates);

}  // namespace xlaunch::detail
